import { applyCharges, type Bucket, emptyBucket, type Outcome } from '../../bucket/arithmetic.js';
import { Action, type Charge } from '../../bucket/charge.js';

const CHARGE_BYTES = 53;
const PLAIN_BUCKET = 0xb1;
const BLOCKED_BUCKET = 0xb2;

/**
 * One call of the script, all little-endian.
 *
 * Input: the time as a double (NaN for Redis's own), then each charge as `CHARGE` in the script.
 * Reply: the time, then for each key its stored value, or one zero byte.
 */
export class Batch {
  readonly keys: string[] = [];
  readonly input: Buffer;
  /** The number of charges. */
  readonly size: number = 0;
  private readonly keyIndexes: number[] = [];

  constructor(
    private readonly lists: readonly (readonly Charge[])[],
    prefix: string,
    private readonly manualTime: number | undefined,
  ) {
    for (const charges of lists) this.size += charges.length;
    this.input = Buffer.allocUnsafe(8 + this.size * CHARGE_BYTES);
    const view = viewOf(this.input);
    view.setFloat64(0, manualTime ?? NaN, true);

    const indexes = new Map<string, number>();
    let offset = 8;
    for (const charges of lists) {
      for (const charge of charges) {
        const { id, action, rule } = charge;
        let index = indexes.get(id);
        if (index === undefined) indexes.set(id, (index = this.keys.push(prefix + id) - 1));
        this.keyIndexes.push(index);
        view.setUint16(offset, charges.length, true);
        view.setUint16(offset + 2, index + 1, true);
        view.setUint8(offset + 4, action);
        view.setFloat64(offset + 5, charge.units, true);
        view.setFloat64(offset + 13, action === Action.Adjust ? charge.floor : charge.ceiling, true);
        view.setFloat64(offset + 21, charge.blockMs, true);
        view.setFloat64(offset + 29, rule.unitsPerToken, true);
        view.setFloat64(offset + 37, rule.tokensPerMs, true);
        view.setFloat64(offset + 45, rule.capacityUnits, true);
        offset += CHARGE_BYTES;
      }
    }
  }

  /** The outcomes of each list. They are dated at the reply, so that no wait counted from them ends early. */
  read(reply: Buffer, repliedAt: number): Outcome[][] {
    const view = viewOf(reply);
    const now = view.getFloat64(0, true);
    const buckets: Bucket[] = [];
    for (let offset = 8; offset < reply.length;) {
      const format = reply[offset++];
      const bucket = emptyBucket();
      buckets.push(bucket);
      if (format !== PLAIN_BUCKET && format !== BLOCKED_BUCKET) continue;
      bucket.level = view.getFloat64(offset, true);
      bucket.at = view.getFloat64(offset + 8, true);
      bucket.tokensPerMs = view.getFloat64(offset + 16, true);
      if (format === BLOCKED_BUCKET) bucket.blockedMs = view.getFloat64(offset + 24, true);
      offset += format === BLOCKED_BUCKET ? 32 : 24;
    }

    let next = 0;
    const nextBucket = (): Bucket => buckets[this.keyIndexes[next++]];
    return this.lists.map((charges) => {
      const outcomes = applyCharges(charges, charges.map(nextBucket), now);
      for (const outcome of outcomes) outcome.at = this.manualTime ?? repliedAt;
      return outcomes;
    });
  }
}

function viewOf(buffer: Buffer): DataView {
  return new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
}
