import { inspect } from 'node:util';
import { type Decision, delayMs, toDecision, toReportedDecision, uncounted } from '../core/decision.js';
import { type Demand, isCost, observe, type Operation, type Outcome, settle, type Take } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { noteCounted } from './counted-blocks.js';
import type { Engine } from './engine.js';
import { logErrors, logger } from './logger.js';
import { blockMsIn, type Observation, remainingIn } from './observation.js';

/** What one limit charged for one request or call. */
export interface Usage {
  /** The decision that admitted it. */
  readonly decision: Decision;
  /**
   * Corrects the charge to `actualCost`, even into debt. You may call it again: the last cost stands, whatever `count`
   * says. It never rejects. A cost that is not a number of 0 or more is logged, and changes nothing.
   */
  settle(actualCost: number): Promise<Decision>;
  /**
   * Follows a provider's own count, when others use the same account. It lowers our `remaining` to theirs, and never
   * raises it. `retryAfter` blocks the key. It never rejects, and ignores a value that is missing or unreadable.
   */
  observe(observation: Observation): Promise<Decision>;
}

/** The usage of a limit that did not count the request. */
export function noUsage(rule: Pick<Rule, 'name' | 'capacity'>): Usage {
  const decision = uncounted(rule);
  return { decision, settle: async () => decision, observe: async () => decision };
}

/** Whether a response with this status counts. If the app's `count` throws, it does. */
export function isCounted({ rule, counts }: Pick<Demand, 'rule' | 'counts'>, status: number): boolean {
  let answer = true;
  if (counts) void logErrors(`The "count" of rate limit "${rule.name}"`, () => (answer = Boolean(counts(status))));
  return answer;
}

/** One limit's answer to one take, and the handle with which to correct its charge or release its slots. */
export class Charge<D extends Demand = Demand> {
  /** The state after the latest correction. */
  latest: Outcome;
  /** When its turn comes, on the process's clock. */
  readonly turnAt: number;
  /** How long it really waited, once it has. */
  waitedMs: number | undefined;
  /** For a held request: the same cost in the bucket that spaces them as they leave. */
  departure: Charge | undefined;
  /** Called at the moment when `latest` changes. */
  onCorrected: (() => void) | undefined;
  /** What the charge stands at. */
  private tokens: number;
  /** What it stands at by the events so far, if there was one. */
  private reportedCost: number | undefined;
  private isSettled = false;
  private hasCounted = false;
  private correcting: Promise<unknown> | undefined;

  constructor(
    private readonly engine: Engine,
    readonly demand: D,
    readonly take: Take,
    readonly outcome: Outcome,
  ) {
    this.latest = outcome;
    this.tokens = take.cost;
    const delay = take.rule.enforced ? delayMs(outcome) : 0;
    this.turnAt = delay > 0 ? engine.clock.now() + delay : -Infinity;
  }

  /** Whether it is a place in a leaky bucket's queue. */
  get isHeld(): boolean {
    return this.outcome.taken && this.take.rule.delays;
  }

  /** Whether all of it is being given back, or has been. */
  get isRefunded(): boolean {
    return this.outcome.taken && this.tokens === 0;
  }

  get decision(): Decision {
    return this.withWait(toDecision(this.outcome));
  }

  report(): void {
    const { taken, state } = this.outcome;
    if (taken && !this.take.rule.holdsSlots) this.reportedCost = this.demand.cost;
    this.engine.report(this.withWait(toReportedDecision(this.outcome)), this.demand, taken, state.at);
  }

  /** See `Reservation.count`. */
  count(status: number | undefined): void {
    if (!this.demand.counts || !this.outcome.taken || this.hasCounted) return;
    const counts = status !== undefined && isCounted(this.demand, status);
    if (!counts) void this.refund();
    // Another call that shares this charge did not count.
    else if (this.isRefunded && !this.isSettled) void this.moveTo(this.demand.cost);
    this.hasCounted = counts || this.isSettled;
    noteCounted(this.engine, this.take, this.tokens);
  }

  /** @param onChange Called when `latest` has changed. */
  toUsage(onChange?: () => void): Usage {
    const after = async (correction: Promise<unknown>): Promise<Decision> => {
      await correction;
      onChange?.();
      return toDecision(this.latest);
    };
    return {
      decision: this.decision,
      settle: (cost) => after(this.settle(cost)),
      observe: (observation) => after(this.observe(observation)),
    };
  }

  /** Gives back what has not drained, or releases the slots. A cost that was settled stands. */
  refund(): Promise<unknown> | undefined {
    return this.isSettled ? undefined : this.moveTo(0);
  }

  /** For a take that was made for another call, which cost more. */
  fitToDemand(): Promise<unknown> | undefined {
    return this.moveTo(this.demand.cost);
  }

  private withWait(decision: Decision): Decision {
    if (this.waitedMs !== undefined) decision.delayMs = Math.ceil(this.waitedMs);
    return decision;
  }

  private async settle(cost: number): Promise<void> {
    const { rule, lease } = this.take;
    if (!isCost(cost)) {
      logger.error(
        `Rate limit "${rule.name}": settle got ${inspect(cost)}, so the charge stays. Give a number of 0 or more.`,
      );
    } else if (lease === 0) {
      this.isSettled = true;
      await this.moveTo(cost);
    }
  }

  private observe(observation: Observation): Promise<unknown> {
    const send = (): Promise<unknown> => {
      const { id } = this.demand;
      const rule = this.engine.overrides.apply(this.demand.rule, id);
      // Slots are held by leases, so nobody else's use can be added to them.
      const hasCount = rule.capacity < Infinity && !rule.holdsSlots;
      const used = hasCount ? Math.max(0, rule.capacity - remainingIn(observation)) : 0;
      const blockMs = blockMsIn(observation, this.engine.backend.now());
      if (used === 0 && blockMs === 0) return Promise.resolve();
      return this.engine.correct([observe(rule, id, used, blockMs)], (outcome) => (this.latest = outcome));
    };
    // After any settle, or its refund would raise what this has lowered.
    this.correcting = this.correcting?.then(send) ?? send();
    return this.correcting;
  }

  /** Moves the charge from wherever it stands, so that repeating a call changes nothing. */
  private moveTo(cost: number): Promise<unknown> | undefined {
    this.reportMove(cost);
    const from = this.tokens;
    if (!this.outcome.taken || from === cost || (this.take.rule.capacity === Infinity && this.take.units === 0)) {
      return this.correcting;
    }
    this.tokens = cost;
    // One after another, because a refund that overtook a raise would be cut short.
    return (this.correcting = this.correcting?.then(() => this.correct(from, cost)) ?? this.correct(from, cost));
  }

  private reportMove(cost: number): void {
    const before = this.reportedCost;
    if (before === undefined || before === cost) return;
    this.reportedCost = cost;
    this.engine.reportCorrection(this.demand, cost - before, this.outcome.state.at);
  }

  /** The operations are made only now, because they are numbered in the order in which they are sent. */
  private correct(from: number, to: number): Promise<unknown> {
    const { departure } = this;
    const operations: Operation[] = [settle(this.take, this.outcome, from, to)];
    if (departure?.outcome.taken) operations.push(settle(departure.take, departure.outcome, from, to));
    return this.engine.correct(operations, (outcome) => {
      this.latest = outcome;
      this.onCorrected?.();
    });
  }
}
