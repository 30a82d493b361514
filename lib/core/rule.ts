import type { Action, PastCharge, SettleAction } from './action.js';
import type { Format } from './format.js';
import { type Room, roomAsDeclared } from './room.js';
import type { State } from './state.js';

/** What every kind of limit has. */
export interface RuleOptions extends Partial<Room> {
  readonly name: string;
  /** Stands for the limit in ids. */
  readonly tag: string;
  readonly capacity: number;
  readonly reserved: number;
  /** The room before any plan or override. */
  readonly declared?: Room;
  readonly expiry?: Expiry;
  /** The first block that a refusal starts, or 0. */
  readonly blockMs: number;
  /** If blocks grow: all their lengths. */
  readonly blockSteps?: readonly number[];
  readonly maxWaitMs: number;
  readonly maxQueue: number;
  readonly dryRun: boolean;
}

/** The end of the temporary override that made a rule. */
export interface Expiry {
  /** On the store's clock. */
  readonly at: number;
  /** The caller's rule from then on. */
  readonly next: Rule;
}

/** What a plan, an override or an outage changes in a rule of any kind. */
export type Share = Room & Pick<RuleOptions, 'declared' | 'expiry'>;

/** The units that a settle really adds, or removes if negative. If it has a log, also that log afterwards. */
export interface Correction {
  readonly units: number;
  readonly log?: unknown;
}

/** Where we can only estimate a refund, a doubt of less than this many tokens goes in the caller's favour. */
export const NEGLIGIBLE_TOKENS = 1e-4;
/** Finer units serve fractional costs. Up to this many, levels far past capacity are still exact. */
const REFINED_UNITS = 1e13;

/**
 * A limit's numbers and its algorithm. Everything outside kinds/ knows a limit only by this class.
 *
 * Levels are compared in whole *units*, which are a fraction of a token. That keeps the arithmetic exact.
 * `read`, `write` and `correct` have twins in the Lua of `format`. Change both.
 */
export abstract class Rule<S extends State = State> implements RuleOptions {
  abstract readonly format: Format<S>;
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
  readonly dryRun: boolean;
  /** Whether it can refuse a request. */
  readonly enforced: boolean;
  readonly unitsPerToken: number;
  readonly capacityUnits: number;

  constructor(options: RuleOptions, leastUnitsPerToken: number = 1) {
    const { capacity } = options;
    this.name = options.name;
    this.tag = options.tag;
    this.capacity = capacity;
    this.reserved = options.reserved;
    this.declared = options.declared ?? roomAsDeclared(capacity, options.reserved);
    this.maxCost = options.maxCost ?? this.declared.maxCost;
    this.maxPriorityCost = options.maxPriorityCost ?? this.declared.maxPriorityCost;
    this.expiry = options.expiry;
    this.maxQueue = options.maxQueue;
    this.blockMs = options.blockMs;
    this.blockSteps = options.blockSteps;
    this.maxWaitMs = options.maxWaitMs;
    this.dryRun = options.dryRun;
    this.enforced = !options.dryRun && capacity !== Infinity;
    let units = leastUnitsPerToken;
    const size = capacity === Infinity ? 1e5 : capacity;
    for (let digits = 0; digits < 9 && size * units * 10 <= REFINED_UNITS; digits++) units *= 10;
    this.unitsPerToken = units;
    this.capacityUnits = capacity === Infinity ? Infinity : this.toUnits(capacity);
  }

  get room(): Room {
    const { capacity, reserved, maxCost, maxPriorityCost } = this;
    return { capacity, reserved, maxCost, maxPriorityCost };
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

  /** The highest cost that can ever fit at this priority, in tokens. */
  maxCostFor(priority: number): number {
    return priority > 0 ? this.maxPriorityCost : this.maxCost;
  }

  /** The units that a caller with this priority may use: the capacity, less what is reserved for others. */
  usableUnits(priority: number): number {
    const mayUseAll = !this.hasReserve || this.isSoft || priority > 0;
    return mayUseAll ? this.capacityUnits : this.capacityUnits - this.round(this.reserved);
  }

  /** Whether it makes requests wait that it has admitted. */
  get delays(): boolean {
    return false;
  }

  /** Whether it does so under some plan or override. */
  get mayDelay(): boolean {
    return false;
  }

  /** Whether a charge is a lease, which lasts until it is released. */
  get holdsSlots(): boolean {
    return false;
  }

  /** Whether use drains steadily, as in a bucket. */
  get hasRate(): boolean {
    return this.drainMs(1) > 0;
  }

  /** Whether it only counts, and never refuses for lack of room. */
  get isSoft(): boolean {
    return false;
  }

  /** A new state: what the stored one has become by `now`. */
  abstract read(stored: S | undefined, now: number, action: Action): S;

  /** Updates the fields of this kind, after an action has changed a state that `read` gave. */
  abstract write(state: S, action: Action, taken: boolean, levelBefore: number): void;

  abstract correct(state: S, settle: SettleAction<S>, log: unknown): Correction;

  /**
   * Up to five numbers for this kind's Lua.
   * @param redisTime Our estimate of Redis's clock.
   */
  abstract scriptNumbers(action: Action, redisTime: number): number[];

  /** How long until at most `units` are in use. */
  abstract msUntil(state: S, units: number): number;

  /** How long until the level is 0 and the state can be forgotten, if it is not blocked. */
  abstract lifetimeMs(state: S): number;

  /** How much of a charge made at `since` still counts at `now`, at the least. */
  abstract remainderOf(tokens: number, since: number, now: number): number;

  /** A state's level at a later time, if nothing happens to it. */
  levelAt({ level, at }: S, now: number): number {
    return this.remainderOf(level, at, now);
  }

  /** The time in which `capacity` is admitted, for headers. Undefined if the limit is not about time. */
  abstract windowMs(state: S): number | undefined;

  /** The rule that each of so many processes follows in an outage. */
  abstract dividedBy(processes: number, share: Share): Rule<S>;

  /** The state that each of so many processes starts from in an outage. */
  abstract shareOf(state: S, processes: number): S;

  /**
   * For tables. A kind may write its state into four cells from `start`. What it returns is kept beside them, and it may
   * reuse that the next time.
   */
  pack(state: S, _cells: Float64Array, _start: number, _kept: unknown): unknown {
    return state;
  }

  unpack(_cells: Float64Array, _start: number, kept: unknown): S {
    return kept as S;
  }

  /** Whether the settle reads and writes a log, which is stored beside the state. */
  needsLog(_settle: SettleAction<S>): boolean {
    return false;
  }

  /** The log to go by, if a store may have dropped some of what it held about this charge. */
  distrustLog(log: unknown, _charge: PastCharge<S>): unknown {
    return log;
  }

  /** The units that a take adds. Without a limit, there is usually nothing to count. */
  unitsToCharge(cost: number): number {
    return this.capacity === Infinity ? 0 : this.toUnits(cost);
  }

  /** The most units in use at which a cost of `units` is admitted, for a caller who may use `usable` units in all. */
  ceiling(units: number, usable: number, _withinMs?: number): number {
    return usable - units;
  }

  /** How long a cost of `units` must wait for its turn behind `usedUnits`. */
  delayMs(_usedUnits: number, _units: number): number {
    return 0;
  }

  /** How long `units` take to drain. It is 0 if the limit has no rate. */
  drainMs(_units: number): number {
    return 0;
  }

  /** Rounds toward 0, so that three costs of 2/3 fit in 2, but never makes a cost free. */
  toUnits(tokens: number): number {
    const size = Math.min(Math.abs(tokens), Number.MAX_SAFE_INTEGER);
    return Math.sign(tokens) * Math.max(1, Math.floor(size * this.unitsPerToken + 0.01));
  }

  /** The nearest whole number of units. */
  round(tokens: number): number {
    return Math.floor(tokens * this.unitsPerToken + 0.5);
  }
}
