import type { Settle } from './operation.js';
import type { Outcome, State } from './state.js';

/** What every kind of limit has. */
export interface RuleOptions {
  readonly name: string;
  /** Stands for the limit in ids. */
  readonly tag: string;
  /** 0 refuses everything, and Infinity admits everything. */
  readonly capacity: number;
  readonly blockMs: number;
  readonly maxWaitMs: number;
  readonly dryRun: boolean;
}

/** Finer units serve fractional costs. Up to this many, levels far past capacity are still exact. */
const REFINED_UNITS = 1e12;

/**
 * A limit's numbers and its algorithm. Stores, the outage fallback and the headers know a limit only by this class.
 *
 * Levels are compared in whole *units*, which are a fraction of a token. That keeps the arithmetic exact.
 * `read`, `write` and `correction` have twins in store/redis/lua/. Change both.
 */
export abstract class Rule implements RuleOptions {
  abstract readonly algorithm: 'bucket' | 'quota' | 'concurrency';
  readonly name: string;
  readonly tag: string;
  readonly capacity: number;
  readonly blockMs: number;
  readonly maxWaitMs: number;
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
    this.blockMs = options.blockMs;
    this.maxWaitMs = options.maxWaitMs;
    this.dryRun = options.dryRun;
    this.enforced = !options.dryRun && capacity !== Infinity;
    let units = leastUnitsPerToken;
    const size = capacity === Infinity ? 1 : capacity;
    for (let digits = 0; digits < 6 && size * units * 10 <= REFINED_UNITS; digits++) units *= 10;
    this.unitsPerToken = units;
    this.capacityUnits = capacity === Infinity ? Infinity : this.toUnits(capacity);
  }

  /** Whether it holds requests that it has admitted. */
  get holds(): boolean {
    return false;
  }

  /** Sets the outcome's level, and this algorithm's own fields, to what `state` has become by `outcome.at`. */
  abstract read(outcome: Outcome, state: State, elapsedMs: number): void;

  /** Updates this algorithm's own fields after an operation has changed the outcome. */
  abstract write(outcome: Outcome): void;

  /** The units that a `settle` really adds, or removes if negative. */
  abstract correction(outcome: Outcome, settle: Settle): number;

  /** How long until at most `units` are in use. */
  abstract msUntil(state: State, units: number): number;

  /** How long until the level is 0 and the state can be forgotten, if it is not blocked. */
  abstract lifetimeMs(state: State): number;

  /** How much of a charge made at `since` still counts at `now`, at the least. */
  abstract remainderOf(tokens: number, since: number, now: number): number;

  /** The time in which `capacity` is admitted, for headers. Undefined if the limit is not about time. */
  abstract windowMs(state: State): number | undefined;

  /** The rule that each of so many processes follows in an outage. */
  abstract dividedBy(processes: number, capacity: number): Rule;

  /** The most units in use at which a cost of `units` is admitted. A reservation may wait `withinMs` for its turn. */
  // eslint-disable-next-line @typescript-eslint/no-unused-vars
  ceiling(units: number, withinMs?: number): number {
    return this.capacityUnits - units;
  }

  /** How long a cost of `units` must wait for its turn behind `usedUnits`. */
  // eslint-disable-next-line @typescript-eslint/no-unused-vars
  delayMs(usedUnits: number, units: number): number {
    return 0;
  }

  /** How long `units` take to drain. It is 0 if the limit has no rate. */
  // eslint-disable-next-line @typescript-eslint/no-unused-vars
  drainMs(units: number): number {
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
