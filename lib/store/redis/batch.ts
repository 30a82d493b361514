import { applyAll, refuses } from '../../core/apply.js';
import { relatedId } from '../../core/key.js';
import type { Operation } from '../../core/operation.js';
import { emptyState, type Outcome, type State } from '../../core/state.js';
import { ByteReader } from './lua/algorithm.js';
import { decodeRefunds } from './lua/bucket.js';
import { ALGORITHM_NAMES, ALGORITHMS, LIMITS_SCRIPT, TYPES } from './lua/limits.js';
import { PARAMETERS } from './lua/operations.js';
import { encodeScriptCall, type ScriptCall, type Verb } from './script-call.js';

const STEP_BYTES = 5;
/** Stacked limits repeat a few operations over and over. We look this far back for one to share. */
const SHARE_AMONG = 8;
const GETTERS = TYPES.map((type) => Object.values(PARAMETERS[type]) as ((operation: Operation) => number)[]);

export interface BatchReply {
  /** Redis's clock. */
  readonly now: number;
  readonly outcomes: Outcome[][];
  /** An operation that Redis and core/ decided differently. That would be a bug in one of them. */
  readonly disputed: Operation | undefined;
}

/**
 * One call of the limits script. Numbers are little-endian, and keys and operations are counted from 1.
 *
 * ARGV[1] holds the time (NaN for Redis's own), the distinct operations with their numbers, and then the steps.
 * A step is a key, an operation, and whether it is the last of its list.
 *
 * The reply holds the time, the steps that did not fit, and the value that each step found. Describing the outcomes
 * would cost Redis time, so we compute them here from those values.
 */
export class Batch implements ScriptCall {
  readonly script = LIMITS_SCRIPT;
  readonly keys: string[] = [];
  readonly size: number;
  /** Whether a later call must not overtake this one. */
  mustKeepOrder = false;
  private readonly operations: Operation[] = [];
  private readonly relatedKeys: number[] = [];
  /** Three numbers for each step. */
  private readonly steps: number[] = [];
  private readonly keyNumbers: Map<string, number> | undefined;

  /** @param redisTime The manual clock's time, or our estimate of Redis's own. */
  constructor(
    private readonly lists: readonly (readonly Operation[])[],
    private readonly redisTime: number,
    private readonly isManualTime: boolean,
  ) {
    if (lists.length > 1) this.keyNumbers = new Map();
    for (const list of lists) {
      for (let i = 0; i < list.length; i++) {
        this.steps.push(this.keyNumber(list[i].id), this.operationNumber(list[i]), Number(i === list.length - 1));
      }
    }
    this.size = this.steps.length / 3;
  }

  encode(verb: Verb, prefix: string): Buffer {
    const numbers = this.operations.map((operation) => this.numbersOf(operation));
    const inputBytes = numbers.reduce((sum, { length }) => sum + 4 + 8 * length, 10 + this.size * STEP_BYTES);
    return encodeScriptCall(verb, this, prefix, inputBytes, (input, start) => {
      let offset = input.writeDoubleLE(this.isManualTime ? this.redisTime : NaN, start);
      offset = input.writeUInt16LE(numbers.length, offset);
      this.operations.forEach(({ type, rule }, i) => {
        input[offset++] = TYPES.indexOf(type) + 1;
        input[offset++] = ALGORITHM_NAMES.indexOf(rule.algorithm) + 1;
        offset = input.writeUInt16LE(this.relatedKeys[i], offset);
        for (const number of numbers[i]) offset = input.writeDoubleLE(number, offset);
      });
      for (let i = 0; i < this.steps.length; i += 3) {
        offset = input.writeUInt16LE(this.steps[i], offset);
        offset = input.writeUInt16LE(this.steps[i + 1], offset);
        input[offset++] = this.steps[i + 2];
      }
    });
  }

  /** Throws if the reply is not one of our script. */
  decode(reply: Buffer): BatchReply {
    const bytes = new ByteReader(reply);
    const now = bytes.double();
    const refusedSteps: number[] = [];
    for (let left = bytes.uint32(); left > 0; left--) refusedSteps.push(bytes.uint32());

    let disputed: Operation | undefined;
    let [step, nextRefused] = [0, 0];
    const decodeNext = (operation: Operation): State | undefined => decodeFound(operation, bytes);
    const outcomes = this.lists.map((list) => {
      const computed = applyAll(list, list.map(decodeNext), now);
      let agreed = true;
      for (const outcome of computed) {
        const refused = nextRefused < refusedSteps.length && refusedSteps[nextRefused] === step;
        step++;
        if (refused) nextRefused++;
        if (!('ceiling' in outcome.operation) || refused === (outcome.reason !== undefined)) continue;
        // Redis has acted on its own verdict, so that one stands.
        outcome.reason = refused ? 'exhausted' : undefined;
        disputed = outcome.operation;
        agreed = false;
      }
      if (!agreed) markTaken(computed);
      return computed;
    });
    if (!bytes.isAtEnd) throw new RangeError('the reply is longer than expected');
    return { now, outcomes, disputed };
  }

  private keyNumber(id: string): number {
    let number = this.keyNumbers?.get(id);
    if (number === undefined) {
      number = this.keys.push(id);
      this.keyNumbers?.set(id, number);
    }
    return number;
  }

  private operationNumber(operation: Operation): number {
    const { operations } = this;
    for (let i = operations.length - 1; i >= 0 && i >= operations.length - SHARE_AMONG; i--) {
      if (isSameTake(operation, operations[i])) return i + 1;
    }
    const related = relatedIdOf(operation);
    this.relatedKeys.push(related === undefined ? 0 : this.keyNumber(related));
    this.mustKeepOrder ||= MUST_KEEP_ORDER.has(operation.type);
    return operations.push(operation);
  }

  private numbersOf(operation: Operation): number[] {
    const { type, rule } = operation;
    const numbers = [rule.unitsPerToken];
    for (const get of GETTERS[TYPES.indexOf(type)]) numbers.push(get(operation));
    numbers.push(...ALGORITHMS[rule.algorithm].argumentsOf(rule, this.redisTime));
    return numbers;
  }
}

/** We send the next request, or a release, without waiting for the reply to one of these. */
const MUST_KEEP_ORDER = new Set<Operation['type']>(['repay', 'restore', 'renew', 'block', 'reset']);

function isSameTake(a: Operation, b: Operation): boolean {
  if (a.type !== 'take' || b.type !== 'take' || a.rule !== b.rule) return false;
  return a.units === b.units && a.ceiling === b.ceiling && a.blockMs === b.blockMs && a.lease === b.lease;
}

function isRefund(operation: Operation): boolean {
  return operation.type === 'settle' && operation.units < 0 && operation.rule.algorithm === 'bucket';
}

function relatedIdOf(operation: Operation): string | undefined {
  if (operation.type === 'restore') return relatedId(operation.id, 'restored');
  return isRefund(operation) ? relatedId(operation.id, 'refunds') : undefined;
}

function decodeFound(operation: Operation, bytes: ByteReader): State | undefined {
  const state = decodeState(operation, bytes);
  if (operation.type === 'restore') return { ...(state ?? emptyState()), restored: decodeState(operation, bytes) };
  return isRefund(operation) ? { ...(state ?? emptyState()), refunds: decodeRefunds(bytes) } : state;
}

function decodeState({ rule }: Operation, bytes: ByteReader): State | undefined {
  const format = bytes.byte();
  if (format === 0) return undefined;
  const state = emptyState();
  ALGORITHMS[rule.algorithm].decode(format, bytes, state);
  return state;
}

function markTaken(outcomes: Outcome[]): void {
  const admitted = !outcomes.some(refuses);
  for (const outcome of outcomes) outcome.taken = admitted && outcome.operation.type === 'take' && !outcome.reason;
}
