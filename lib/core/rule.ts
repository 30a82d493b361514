import type { Action, PastCharge, SettleAction } from './action.js';
import type { Format } from './format.js';
import { type Room, roomAsDeclared } from './room.js';
import type { State } from './state.js';
import { finestUnitsPerToken } from './units.js';

/** The options that a rule of every kind has. config/parse-limit.ts reads them. */
export interface RuleOptions extends Partial<Room> {
  readonly name: string;
  /** A short hash that stands for the limit in ids. */
  readonly tag: string;
  readonly capacity: number;
  readonly reserved: number;
  /** The room before any plan or override. */
  readonly declared?: Room;
  /** Set if a temporary override made this rule. */
  readonly expiry?: Expiry;
  /** The length of the first block that a refusal starts. With 0, a refusal starts none. */
  readonly blockMs: number;
  /** If `blockFor` is a list: the lengths of all its blocks. */
  readonly blockSteps?: readonly number[];
  readonly maxWaitMs: number;
  readonly maxQueue: number;
  /** The share of the capacity that may be admitted too much, so that requests need not wait for Redis. */
  readonly tolerance?: number;
  readonly dryRun: boolean;
  readonly showKeys?: boolean;
}

/** The end of the temporary override that made a rule. */
export interface Expiry {
  /** On the store's clock. */
  readonly at: number;
  /** The caller's rule from then on. */
  readonly next: Rule;
}

/** What a plan, an override or an outage changes in a rule of any kind. */
export type RuleChanges = Room & Pick<RuleOptions, 'declared' | 'expiry'>;

/** What a settle really does. It may be less than the caller asked for. */
export interface SettleResult {
  /** The units to add, or to remove if negative. */
  readonly units: number;
  /** For a kind that keeps a log: the log after the settle. */
  readonly log?: unknown;
}

/** Where we can only estimate a refund, a doubt of less than this many tokens goes in the caller's favour. */
export const NEGLIGIBLE_TOKENS = 1e-4;
/** A product of doubles can fall just short of a whole number: 0.29 * 100 is 28.999999999999996. */
const SLACK_UNITS = 0.01;

/**
 * A limit's numbers and its algorithm. Everything outside kinds/ knows a limit only by this class. A rule never
 * changes, and holds no caller's state. Amounts are in tokens, unless their name says units: see units.ts.
 *
 * The members are in three groups:
 * 1. A new kind MUST write these. They are abstract, so the compiler lists the missing ones.
 * 2. A new kind MAY override these. Each says when. kinds/quota/rule.ts is a good one to copy.
 * 3. These are the same for every kind. Do not override them.
 *
 * apply.ts runs an operation in three steps: it calls `read`, changes the `level` and `blockedMs` of the result, and
 * calls `write`. So a kind need not decide whether a cost fits, or handle blocks.
 */
export abstract class Rule<S extends State = State> implements RuleOptions {
  readonly name: string;
  readonly tag: string;
  readonly capacity: number;
  readonly reserved: number;
  readonly maxCost: number;
  readonly maxPriorityCost: number;
  readonly declared: Room;
  readonly expiry: Expiry | undefined;
  readonly blockMs: number;
  readonly blockSteps: readonly number[] | undefined;
  readonly maxWaitMs: number;
  readonly maxQueue: number;
  readonly tolerance: number;
  readonly dryRun: boolean;
  readonly showKeys: boolean;
  /** Whether the rule can refuse a request. */
  readonly enforced: boolean;
  readonly unitsPerToken: number;
  readonly capacityUnits: number;

  /** @param leastUnitsPerToken For a kind whose arithmetic needs `unitsPerToken` to be a multiple of some number. */
  constructor(options: RuleOptions, leastUnitsPerToken: number = 1) {
    this.name = options.name;
    this.tag = options.tag;
    this.capacity = options.capacity;
    this.reserved = options.reserved;
    this.declared = options.declared ?? roomAsDeclared(options.capacity, options.reserved);
    this.maxCost = options.maxCost ?? this.declared.maxCost;
    this.maxPriorityCost = options.maxPriorityCost ?? this.declared.maxPriorityCost;
    this.expiry = options.expiry;
    this.maxQueue = options.maxQueue;
    this.blockMs = options.blockMs;
    this.blockSteps = options.blockSteps;
    this.maxWaitMs = options.maxWaitMs;
    this.tolerance = options.tolerance ?? 0;
    this.dryRun = options.dryRun;
    this.showKeys = options.showKeys ?? false;

    this.enforced = !this.dryRun && !this.isUnlimited;
    this.unitsPerToken = finestUnitsPerToken(this.capacity, leastUnitsPerToken);
    this.capacityUnits = this.isUnlimited ? Infinity : this.toUnits(this.capacity);
  }

  // 1. A new kind MUST write these.

  /** How Redis stores the state. Its Lua repeats `read`, `write` and `correct`, so change both sides together. */
  abstract readonly format: Format<S>;

  /**
   * What the stored state has become by `now`. It must be a new object, with `at: now` and
   * `blockedMs: blockLeft(stored, now)`. `stored` is undefined for a caller who has no state. If the clock has stepped
   * back, `now` is before `stored.at`.
   */
  abstract read(stored: S | undefined, now: number, action: Action): S;

  /**
   * Updates the kind's own fields of a state that `read` gave. The action has changed `level` and `blockedMs` already.
   * @param taken Whether the action is a take that was charged, or a payment for such takes.
   */
  abstract write(state: S, action: Action, taken: boolean, levelBefore: number): void;

  /** How much of a settle to apply. Use that no longer counts must not be refunded, because that would create tokens. */
  abstract correct(state: S, settle: SettleAction<S>, log: unknown): SettleResult;

  /**
   * The numbers that this kind's Lua needs. `format.numbers` lists their names.
   * @param redisTime Our estimate of Redis's clock.
   */
  abstract scriptNumbers(action: Action, redisTime: number): Readonly<Record<string, number>>;

  /**
   * How long from `state.at` until at most `units` are in use. Blocks are left out. It may be 0 or less.
   * For the state after a charge and 0 units, the answer also gives the Lua of `correct` its `settle.chargeEndsAt`.
   */
  abstract msUntil(state: S, units: number): number;

  /** How long from `state.at` until the level is 0, so that a store may forget the state. Blocks are left out. */
  abstract lifetimeMs(state: S): number;

  /**
   * How much of a charge made at `since` still counts at `now`, at the least. An outage uses it to age its debts, so
   * Redis never learns of use that this leaves out. `levelAt` uses it too, unless the kind overrides that.
   */
  abstract remainderOf(tokens: number, since: number, now: number): number;

  /** The time in which `capacity` is admitted, for headers and the queue. Undefined if the limit is not about time. */
  abstract windowMs(state: S): number | undefined;

  /** The rule that each of so many processes follows in an outage. The room in `changes` is divided already. */
  abstract dividedBy(processes: number, changes: RuleChanges): Rule<S>;

  /** The state that each of so many processes starts from in an outage: its share of the use. */
  abstract shareOf(state: S, processes: number): S;

  // 2. A new kind MAY override these.

  /** Whether an admitted request may have to wait for its turn. Override it with `mayDelay` and `delayMs`. */
  get delays(): boolean {
    return false;
  }

  /** Whether `delays` could be true under some plan or override. */
  get mayDelay(): boolean {
    return false;
  }

  /** For a kind that `delays`: how long a cost of `units` must wait for its turn behind `usedUnits`. */
  delayMs(_usedUnits: number, _units: number): number {
    return 0;
  }

  /**
   * The most units in use at which a cost of `units` is admitted. With 10 usable units, a cost of 3 has a ceiling of 7.
   * Override it in a kind that `delays`, where the time until the turn matters too: see `TakeAction.withinMs`.
   */
  ceiling(units: number, usableUnits: number, _withinMs?: number): number {
    return usableUnits - units;
  }

  /** How long `units` take to drain. Override it if use drains steadily, as in a bucket. That makes `hasRate` true. */
  drainMs(_units: number): number {
    return 0;
  }

  /** Override it if a charge is a slot, which counts until it is released. */
  get holdsSlots(): boolean {
    return false;
  }

  /** Override it if the rule can be told only to count, and never to refuse for lack of room. */
  get isSoft(): boolean {
    return false;
  }

  /** The units that a take adds. Override it if the kind counts use even when there is no limit. */
  unitsToCharge(cost: number): number {
    return this.isUnlimited ? 0 : this.toUnits(cost);
  }

  /**
   * A state's level at a later time, if nothing happens to it. Override it if `remainderOf` cannot tell that without the
   * state, as when parts of the level have different ages, or each caller has a period of their own.
   */
  levelAt(state: S, now: number): number {
    return this.remainderOf(state.level, state.at, now);
  }

  /**
   * Saves a state in the memory store. Override it with `unpack`, and only for speed: numbers in `cells` make no work
   * for the garbage collector. A kind may use four cells from `start`. The store keeps the result beside them, and
   * passes it as `kept` to the next `pack` or `unpack`.
   */
  pack(state: S, _cells: Float64Array, _start: number, _kept: unknown): unknown {
    return state;
  }

  /** The reverse of `pack`. */
  unpack(_cells: Float64Array, _start: number, kept: unknown): S {
    return kept as S;
  }

  /** About how much of the heap a result of `pack` takes. Override it if that can grow, so that the store can bound it. */
  bytesOf(_kept: unknown): number {
    return 0;
  }

  /** Override it if `correct` needs a log for this settle, as a bucket does. The log is stored beside the state. */
  needsLog(_settle: SettleAction<S>): boolean {
    return false;
  }

  /** For a kind with a log: a log that is safe to use, when a store may have dropped entries about this charge. */
  distrustLog(log: unknown, _charge: PastCharge<S>): unknown {
    return log;
  }

  // 3. These are the same for every kind.

  get room(): Room {
    const { capacity, reserved, maxCost, maxPriorityCost } = this;
    return { capacity, reserved, maxCost, maxPriorityCost };
  }

  /** Whether use drains steadily, as in a bucket. */
  get hasRate(): boolean {
    return this.drainMs(1) > 0;
  }

  /** Whether a plan or an override has lifted the limit. */
  get isUnlimited(): boolean {
    return this.capacity === Infinity;
  }

  /** Whether a plan or an override has set the capacity to 0. */
  get hasNoCapacity(): boolean {
    return this.capacity === 0;
  }

  /** Whether some of the capacity is kept for a priority above 0. */
  get hasReserve(): boolean {
    return this.reserved > 0;
  }

  /** The highest cost that can ever fit at this priority. */
  maxCostFor(priority: number): number {
    return priority > 0 ? this.maxPriorityCost : this.maxCost;
  }

  /** The units that a caller with this priority may use: the capacity, less what is reserved for others. */
  usableUnits(priority: number): number {
    const mayUseAll = !this.hasReserve || this.isSoft || priority > 0;
    return mayUseAll ? this.capacityUnits : this.capacityUnits - this.round(this.reserved);
  }

  /** A cost in units. It rounds toward 0, so that three costs of 2/3 fit in 2, but it never makes a cost free. */
  toUnits(tokens: number): number {
    const size = Math.min(Math.abs(tokens), Number.MAX_SAFE_INTEGER);
    const units = Math.floor(size * this.unitsPerToken + SLACK_UNITS);
    return Math.sign(tokens) * Math.max(1, units);
  }

  /** A level in units. It rounds to the nearest unit, in the same way as the Lua. */
  round(tokens: number): number {
    return Math.floor(tokens * this.unitsPerToken + 0.5);
  }
}
