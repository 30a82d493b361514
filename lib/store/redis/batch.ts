import { applyCharges, type Bucket, emptyBucket, type Outcome } from '../../bucket/arithmetic.js';
import { Action, asksAdmission, type Charge } from '../../bucket/charge.js';
import { SCRIPT, SCRIPT_SHA } from './script.js';

const TERMS_BYTES = 60;
const PLAIN_BUCKET = 0xb1;
const BLOCKED_BUCKET = 0xb2;

export type Verb = 'evalsha' | 'eval';

const bulk = (text: string): string => `$${Buffer.byteLength(text)}\r\n${text}\r\n`;
const OPENINGS = { evalsha: bulk('evalsha') + bulk(SCRIPT_SHA), eval: bulk('eval') + bulk(SCRIPT) };

/**
 * One call of the script, for at most 256 keys. Numbers are little-endian.
 *
 * ARGV[1] is the time as a double (NaN for Redis's own), then three bytes for each charge: the index of
 * its key, whether a later charge has that key, and whether its terms follow or are the last one's.
 * The reply is the time, then for each key its stored value, or one zero byte.
 */
export class Batch {
  /** The number of charges. */
  readonly size: number;
  private readonly ids: string[] = [];
  private readonly keyIndexes: number[] = [];
  private readonly withTerms: boolean[] = [];
  private readonly inputBytes: number = 8;

  constructor(
    private readonly lists: readonly (readonly Charge[])[],
    private readonly prefix: string,
    private readonly manualTime: number | undefined,
  ) {
    const indexes = lists.length > 1 ? new Map<string, number>() : undefined;
    let previous: Charge | undefined;
    for (const charges of lists) {
      for (const charge of charges) {
        let index = indexes?.get(charge.id);
        if (index === undefined) {
          index = this.ids.push(charge.id) - 1;
          indexes?.set(charge.id, index);
        }
        // Terms include the length of the list, so only lists of one can share them.
        const withTerms = charges.length > 1 || !previous || !sameTerms(charge, previous);
        previous = charges.length > 1 ? undefined : charge;
        this.keyIndexes.push(index);
        this.withTerms.push(withTerms);
        this.inputBytes += withTerms ? 3 + TERMS_BYTES : 3;
      }
    }
    this.size = this.keyIndexes.length;
  }

  /** The whole command as it goes on the wire. ioredis would take longer over the keys than Redis does. */
  encode(verb: Verb): Buffer {
    const { ids, prefix, inputBytes } = this;
    const prefixBytes = Buffer.byteLength(prefix);
    let head = `*${ids.length + 4}\r\n${OPENINGS[verb]}$${String(ids.length).length}\r\n${ids.length}\r\n`;
    for (const id of ids) head += `$${prefixBytes + id.length}\r\n${prefix}${id}\r\n`;
    head += `$${inputBytes}\r\n`;
    // Only the prefix can be other than ASCII.
    const command = Buffer.allocUnsafe(head.length + ids.length * (prefixBytes - prefix.length) + inputBytes + 2);
    const end = this.writeInput(command, command.write(head));
    command.writeUInt16BE(0x0d0a, end);
    return command;
  }

  /** The outcomes of each list. They are dated at the reply, so that no wait counted from them ends early. */
  decode(reply: Buffer, sentAt: number, repliedAt: number): Outcome[][] {
    const now = reply.readDoubleLE(0);
    const buckets: Bucket[] = [];
    for (let offset = 8; offset < reply.length;) {
      const format = reply[offset++];
      const bucket = emptyBucket();
      buckets.push(bucket);
      if (format !== PLAIN_BUCKET && format !== BLOCKED_BUCKET) continue;
      bucket.level = reply.readDoubleLE(offset);
      bucket.at = reply.readDoubleLE(offset + 8);
      bucket.tokensPerMs = reply.readDoubleLE(offset + 16);
      if (format === BLOCKED_BUCKET) bucket.blockedMs = reply.readDoubleLE(offset + 24);
      offset += format === BLOCKED_BUCKET ? 32 : 24;
    }

    let next = 0;
    const nextBucket = (): Bucket => buckets[this.keyIndexes[next++]];
    return this.lists.map((charges) => {
      const outcomes = applyCharges(charges, charges.map(nextBucket), now);
      if (this.manualTime !== undefined) return outcomes;
      for (const outcome of outcomes) {
        outcome.at = repliedAt;
        outcome.lagMs = repliedAt - sentAt;
      }
      return outcomes;
    });
  }

  private writeInput(command: Buffer, start: number): number {
    let offset = command.writeDoubleLE(this.manualTime ?? NaN, start);
    const lastUses: number[] = [];
    let next = 0;
    for (const charges of this.lists) {
      for (const charge of charges) {
        const index = this.keyIndexes[next];
        if (index < lastUses.length) command[lastUses[index] + 1] = 1;
        lastUses[index] = offset;
        command[offset++] = index;
        command[offset++] = 0;
        command[offset++] = Number(this.withTerms[next]);
        if (this.withTerms[next++]) offset = writeTerms(command, offset, charge, charges.length);
      }
    }
    return offset;
  }
}

function writeTerms(command: Buffer, start: number, charge: Charge, listLength: number): number {
  const { action, units, lift, blockMs, rule } = charge;
  const bound = action === Action.Adjust ? charge.floor : charge.ceiling;
  let offset = command.writeUInt16LE(listLength, start);
  command[offset++] = action;
  command[offset++] = Number(charge.keepsPace);
  for (const value of [units, bound, lift, blockMs, rule.unitsPerToken, rule.tokensPerMs, rule.capacityUnits]) {
    offset = command.writeDoubleLE(value, offset);
  }
  return offset;
}

/** Only requests for admission come in runs, and their other terms follow from these. */
function sameTerms(a: Charge, b: Charge): boolean {
  return (
    asksAdmission(a) && a.action === b.action && a.rule === b.rule && a.units === b.units && a.ceiling === b.ceiling
  );
}
