import { claimOf, usesBlockHistory } from '../../core/action.js';
import { applyAll, lifetimeMs, refuses } from '../../core/apply.js';
import { ByteReader } from '../../core/bytes.js';
import type { Rivals } from '../../core/claim.js';
import { type Id, IdMap, relatedId } from '../../core/id.js';
import { needsLog, type Operation, type Outcome } from '../../core/operation.js';
import type { State } from '../../core/state.js';
import { decodeBlockHistory } from './lua/block-history.js';
import { decodeRivals } from './lua/claims.js';
import { LIMITS_SCRIPT, STEP_BYTES } from './lua/limits.js';
import { bytesOf, writeOperation } from './lua/operations.js';
import { encodeScriptCall, type ScriptCall, type Verb } from './script-call.js';

const HEADER_BYTES = 12;
/** Stacked limits repeat a few operations over and over. We look this far back for one to share. */
const SHARE_AMONG = 8;
/** We send the next request, or a release, without waiting for the reply to one of these. */
const MUST_KEEP_ORDER = new Set<Operation['type']>(['repay', 'restore', 'renew', 'block', 'reset']);

interface Step {
  readonly key: number;
  /** An index in the distinct operations. */
  readonly operation: number;
  readonly endsList: boolean;
}

export interface BatchReply {
  /** Redis's clock. */
  readonly now: number;
  readonly outcomes: Outcome[][];
  /** An operation that Redis and core/ decided differently. That would be a bug in one of them. */
  readonly disputed: Operation | undefined;
}

/**
 * One call of the limits script. Numbers are little-endian, and keys and bytes are counted from 1.
 *
 * ARGV[1] holds the time (NaN for Redis's own), two counts, the steps, and the distinct operations with their numbers.
 * A step is a key, the byte at which its operation starts, and whether it is the last of its list.
 *
 * The reply holds the time, the steps that did not fit, each key's value as the script found it, and the related value
 * of each step that has one. Describing the outcomes would cost Redis time, so we compute them from those values.
 */
export class Batch implements ScriptCall {
  readonly script = LIMITS_SCRIPT;
  readonly keys: Id[] = [];
  readonly size: number;
  /** Whether a later call must not overtake this one. */
  mustKeepOrder = false;
  /** For each key that steps act on, its first operation. The related keys come after these. */
  private readonly firstUses: Operation[] = [];
  private readonly operations: Operation[] = [];
  /** For each operation, its related key, or 0. */
  private readonly relatedKeys: number[];
  private readonly steps: Step[] = [];
  private readonly keyNumbers = new IdMap<number>();

  /** @param redisTime The manual clock's time, or our estimate of Redis's own. */
  constructor(
    private readonly lists: readonly (readonly Operation[])[],
    private readonly redisTime: number,
    private readonly isManualTime: boolean,
  ) {
    this.size = lists.reduce((sum, { length }) => sum + length, 0);
    for (const list of lists) {
      for (let i = 0; i < list.length; i++) this.addStep(list[i], i === list.length - 1);
    }
    this.relatedKeys = this.operations.map((operation) => {
      const id = relatedIdOf(operation);
      return id === undefined ? 0 : this.keyNumber(id);
    });
  }

  encode(verb: Verb, prefix: string): Buffer {
    const { operations, steps } = this;
    let inputBytes = HEADER_BYTES + steps.length * STEP_BYTES;
    const places = operations.map((operation) => (inputBytes += bytesOf(operation)) - bytesOf(operation));
    return encodeScriptCall(verb, this, prefix, inputBytes, (input) => {
      input
        .double(this.isManualTime ? this.redisTime : NaN)
        .uint16(this.firstUses.length)
        .uint16(steps.length);
      for (const { key, operation, endsList } of steps)
        input
          .uint16(key)
          .uint32(places[operation] + 1)
          .byte(endsList ? 1 : 0);
      operations.forEach((operation, i) => writeOperation(input, operation, this.relatedKeys[i], this.redisTime));
    });
  }

  /** Throws if the reply is not one of our script. `sentAt` is only passed on. */
  decode(reply: Buffer, sentAt?: number): BatchReply {
    const bytes = new ByteReader(reply);
    const now = bytes.double();
    const refusedSteps: number[] = [];
    for (let left = bytes.uint16(); left > 0; left--) refusedSteps.push(bytes.uint16());
    const states = this.firstUses.map((operation) => decodeState(operation, bytes));

    let disputed: Operation | undefined;
    let step = 0;
    let nextRefused = 0;
    const stateOf = (_: Operation, i: number): State | undefined => states[this.keyIndexAt(step + i)];
    const readRelated = (operation: Operation, at: number): unknown => {
      // We cannot compute a restore, so the script tells us its result.
      if (operation.type === 'restore') states[this.keyIndexAt(at)] = decodeState(operation, bytes);
      if (claimOf(operation)) return decodeRivals(bytes);
      if (usesBlockHistory(operation)) return decodeBlockHistory(bytes);
      return needsLog(operation) ? operation.rule.format.decodeLog!(bytes) : undefined;
    };
    const hasRelated = this.keys.length > this.firstUses.length;
    const outcomes = this.lists.map((list) => {
      const related = hasRelated ? list.map((operation, i) => readRelated(operation, step + i)) : undefined;
      const computed = applyAll(list, list.map(stateOf), now, related);
      if (related) addRivals(computed, related);
      for (const outcome of computed) {
        const refused = nextRefused < refusedSteps.length && refusedSteps[nextRefused] === step;
        if (refused) {
          outcome.sentAt = sentAt;
          nextRefused++;
        }
        if (outcome.changed) states[this.keyIndexAt(step)] = asStored(outcome);
        step++;
        if (refused === (outcome.reason !== undefined) || !('ceiling' in outcome.operation)) continue;
        followRedis(outcome, refused, computed);
        disputed = outcome.operation;
      }
      return computed;
    });
    if (!bytes.isAtEnd) throw new RangeError('the reply is longer than expected');
    return { now, outcomes, disputed };
  }

  private addStep(operation: Operation, endsList: boolean): void {
    const key = this.keyNumber(operation.id);
    if (key > this.firstUses.length) this.firstUses.push(operation);
    this.steps.push({ key, operation: this.indexOf(operation), endsList });
  }

  private keyIndexAt(step: number): number {
    return this.steps[step].key - 1;
  }

  private keyNumber(id: Id): number {
    let number = this.keyNumbers.get(id);
    if (!number) this.keyNumbers.set(id, (number = this.keys.push(id)));
    return number;
  }

  private indexOf(operation: Operation): number {
    const { operations } = this;
    for (let i = operations.length - 1; i >= 0 && i >= operations.length - SHARE_AMONG; i--) {
      if (hasSameNumbers(operation, operations[i])) return i;
    }
    this.mustKeepOrder ||= MUST_KEEP_ORDER.has(operation.type);
    return operations.push(operation) - 1;
  }
}

/** Only takes, and releases of leases, come in crowds. */
function hasSameNumbers(a: Operation, b: Operation): boolean {
  if (a.rule !== b.rule) return false;
  if (a.type === 'settle' && b.type === 'settle') return a.lease > 0 && a.lease === b.lease && a.units === b.units;
  if (a.type !== 'take' || b.type !== 'take') return false;
  // Each has a related key of its own.
  if (a.claim || b.claim || usesBlockHistory(a) || usesBlockHistory(b)) return false;
  return a.units === b.units && a.ceiling === b.ceiling && a.blockMs === b.blockMs && a.lease === b.lease;
}

function relatedIdOf(operation: Operation): Id | undefined {
  if (operation.type === 'restore') return relatedId(operation.id, 'restored');
  if (claimOf(operation)) return relatedId(operation.id, 'claims');
  if (usesBlockHistory(operation)) return relatedId(operation.id, 'blocks');
  return needsLog(operation) ? relatedId(operation.id, 'refunds') : undefined;
}

function addRivals(outcomes: readonly Outcome[], related: readonly unknown[]): void {
  for (const [i, outcome] of outcomes.entries()) {
    if (related[i] && claimOf(outcome.operation)) outcome.rivals = related[i] as Rivals;
  }
}

function decodeState({ rule }: Operation, bytes: ByteReader): State | undefined {
  const firstByte = bytes.byte();
  return firstByte === 0 ? undefined : rule.format.decode(bytes, firstByte);
}

/** The script deletes a state that no longer matters. */
function asStored(outcome: Outcome): State | undefined {
  return lifetimeMs(outcome) > 0 ? outcome.state : undefined;
}

/** Redis has acted on its own verdict, so that one stands. */
function followRedis(outcome: Outcome, refused: boolean, list: Outcome[]): void {
  outcome.reason = refused ? 'exhausted' : undefined;
  const admitted = !list.some(refuses);
  for (const each of list) each.taken = admitted && each.operation.type === 'take' && !each.reason;
}
