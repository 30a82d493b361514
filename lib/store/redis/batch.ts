import { usesBlockHistory } from '../../core/action.js';
import type { ByteWriter } from '../../core/bytes.js';
import { type Id, IdMap, relatedId } from '../../core/id.js';
import type { Operation } from '../../core/operation.js';
import { type BatchReply, ReplyReader, type Step } from './batch-reply.js';
import { LIMITS_SCRIPT } from './lua/limits.js';
import { ScriptOperation } from './lua/operations.js';
import { INPUT_HEADER, STEP, writeStep } from './lua/protocol.js';
import { encodeScriptCall, type ScriptCall, type Verb } from './script-call.js';

/** Stacked limits repeat a few operations over and over. We look this far back for one to share. */
const SHARE_AMONG = 8;
/** We send the next request, or a release, without waiting for the reply to one of these. */
const MUST_KEEP_ORDER = new Set<Operation['type']>(['repay', 'restore', 'renew', 'block', 'unblock', 'reset']);

/** One call of the limits script, for several lists of operations. lua/protocol.ts describes its bytes. */
export class Batch implements ScriptCall {
  readonly script = LIMITS_SCRIPT;
  /** The keys of the states, and then the related keys. */
  readonly keys: Id[] = [];
  /** Whether a later call must not overtake this one. */
  mustKeepOrder = false;
  /** Each key's place in `keys`, counted from 1. */
  private readonly keyNumbers = new IdMap<number>();
  /** For each key of a state, the first operation on it. Its rule says how to decode the state. */
  private readonly firstUses: Operation[] = [];
  private readonly distinctOperations: ScriptOperation[] = [];
  private readonly steps: Step[] = [];
  /** The size of the header and the distinct operations, which come before the steps in the input. */
  private bytesBeforeSteps = INPUT_HEADER.bytes;

  /** @param redisTime The manual clock's time, or our estimate of Redis's own. */
  constructor(
    private readonly lists: readonly (readonly Operation[])[],
    private readonly redisTime: number,
    private readonly isManualTime: boolean,
  ) {
    for (const list of lists) this.addSteps(list);

    for (const distinct of this.distinctOperations) {
      const { operation, related } = distinct;
      if (related !== 'none') distinct.relatedKey = this.addKey(relatedId(operation.id, related));
    }
  }

  /** How many operations the lists have in all. */
  get size(): number {
    return this.steps.length;
  }

  encode(verb: Verb, prefix: string): Buffer {
    const inputBytes = this.bytesBeforeSteps + this.steps.length * STEP.bytes;
    return encodeScriptCall(verb, this, prefix, inputBytes, (input) => this.writeInput(input));
  }

  /** Throws if the reply is not one of our script. `sentAt` is only passed on to the outcomes that are refusals. */
  decode(reply: Buffer, sentAt?: number): BatchReply {
    return new ReplyReader(reply, this.steps, this.firstUses, sentAt).read(this.lists);
  }

  private writeInput(input: ByteWriter): void {
    INPUT_HEADER.write(input, {
      isManualTime: this.isManualTime,
      manualTime: this.redisTime,
      stateCount: this.firstUses.length,
      stepCount: this.steps.length,
      stepsAt: this.bytesBeforeSteps + 1,
    });
    for (const operation of this.distinctOperations) operation.write(input, this.redisTime);
    for (const step of this.steps) writeStep(input, step);
  }

  private addSteps(list: readonly Operation[]): void {
    for (let i = 0; i < list.length; i++) {
      const operation = list[i];
      const key = this.addKey(operation.id);
      const isFirstUse = key > this.firstUses.length;
      if (isFirstUse) this.firstUses.push(operation);

      const { startsAt, related } = this.findEqual(operation) ?? this.addOperation(operation);
      this.steps.push({ key, operationAt: startsAt, endsList: i === list.length - 1, related });
    }
  }

  /** Adds the key unless the batch has it already, and returns its place. */
  private addKey(id: Id): number {
    const known = this.keyNumbers.get(id);
    if (known) return known;
    this.keys.push(id);
    this.keyNumbers.set(id, this.keys.length);
    return this.keys.length;
  }

  private findEqual(operation: Operation): ScriptOperation | undefined {
    const candidates = this.distinctOperations;
    const oldest = Math.max(0, candidates.length - SHARE_AMONG);
    for (let i = candidates.length - 1; i >= oldest; i--) {
      if (canShareBytes(operation, candidates[i].operation)) return candidates[i];
    }
    return undefined;
  }

  private addOperation(operation: Operation): ScriptOperation {
    const added = new ScriptOperation(operation, this.bytesBeforeSteps + 1);
    this.distinctOperations.push(added);
    this.bytesBeforeSteps += added.bytes;
    if (MUST_KEEP_ORDER.has(operation.type)) this.mustKeepOrder = true;
    return added;
  }
}

/** Whether the script would do the same for both. We look only at the operations that come in crowds. */
function canShareBytes(one: Operation, other: Operation): boolean {
  if (one.rule !== other.rule) return false;
  if (one.type === 'settle' && other.type === 'settle') {
    const isRelease = one.lease > 0;
    return isRelease && one.lease === other.lease && one.units === other.units;
  }
  if (one.type === 'pay' && other.type === 'pay') return one.units === other.units;
  if (one.type !== 'take' || other.type !== 'take') return false;

  // A related key is part of the operation's bytes, and each caller has a different one.
  const hasRelatedKey = one.claim || other.claim || usesBlockHistory(one) || usesBlockHistory(other);
  if (hasRelatedKey) return false;
  return (
    one.units === other.units &&
    one.ceiling === other.ceiling &&
    one.blockMs === other.blockMs &&
    one.lease === other.lease
  );
}
