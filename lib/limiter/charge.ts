import { inspect } from 'node:util';
import { type Decision, delayMs, toDecision, toReportedDecision, uncounted } from '../core/decision.js';
import { type Demand, isCost, observe, type Operation, type Outcome, settle, type Take } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { noteCounted } from './counted-blocks.js';
import type { Engine } from './engine.js';
import { logErrors, logger } from './logger.js';
import { blockMsIn, type Observation, remainingIn } from './observation.js';
import type { Reporter } from './reporter.js';

/** What one limit charged for one request or call. */
export interface Usage {
  /** The decision that admitted it. */
  readonly decision: Decision;
  /**
   * Corrects the charge to `actualCost`, even into debt. You may call it again: the last cost stands, whatever `count`
   * says, and shows in headers that are not yet sent. It never rejects. A cost that is not a number of 0 or more is
   * logged, and changes nothing.
   */
  settle(actualCost: number): Promise<Decision>;
  /**
   * Follows a provider's own count, when others use the same account. It lowers our `remaining` to theirs, and never
   * raises it. `retryAfter` blocks the key. It never rejects, and ignores a value that is missing or unreadable.
   * It works in an outage too. `remaining` does nothing to a concurrency limit.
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
  if (!counts) return true;
  let answer = true;
  void logErrors(`The "count" of rate limit "${rule.name}"`, () => {
    answer = Boolean(counts(status));
  });
  return answer;
}

/** One limit's answer to one take, and the handle with which to correct its charge or release its slots. */
export class Charge<D extends Demand = Demand> {
  /** The outcome of the latest correction, or else of the take. */
  latest: Outcome;
  /** When its turn comes, on the process's clock. */
  readonly turnAt: number;
  /** How long the call really waited, once it has. */
  waitedMs: number | undefined;
  /** For a held request: its charge in the second bucket, which spaces requests as they leave. See held-requests.ts. */
  departure: Charge | undefined;
  /** Called at the moment when a refund or a settle has changed `latest`. */
  onCorrected: (() => void) | undefined;
  /** What the charge stands at, once the corrections that we have asked for are done. */
  private tokens: number;
  /** Whether the app has given the actual cost. Then no refund changes it. */
  private isSettled = false;
  private lastCorrection: Promise<unknown> | undefined;
  /** Set if the charge has been reported. Its corrections are then reported too, so that the events add up. */
  private reporter: Reporter | undefined;

  constructor(
    private readonly engine: Engine,
    readonly demand: D,
    readonly take: Take,
    readonly outcome: Outcome,
  ) {
    this.latest = outcome;
    this.tokens = take.cost;
    const turnInMs = take.rule.enforced ? delayMs(outcome) : 0;
    this.turnAt = turnInMs > 0 ? engine.clock.now() + turnInMs : -Infinity;
  }

  /** Whether a leaky bucket has given it a turn. That is true also if the turn is now. See held-requests.ts. */
  get isHeld(): boolean {
    return this.outcome.taken && this.take.rule.delays;
  }

  /** Whether all of it is being given back, or has been. */
  get isRefunded(): boolean {
    return this.outcome.taken && this.tokens === 0;
  }

  get decision(): Decision {
    return this.withRealWait(toDecision(this.outcome));
  }

  reportTo(reporter: Reporter): void {
    reporter.stats?.countDecision(this.outcome);
    if (!reporter.hasSubscribers) return;

    // To release a slot corrects nothing: the call has had what it was charged for.
    if (!this.take.rule.holdsSlots) this.reporter = reporter;
    const decision = this.withRealWait(toReportedDecision(this.outcome));
    reporter.reportDecision(decision, this.demand, this.outcome);
  }

  /**
   * Under `count`: sets the charge to its cost if a response with this status counts, and to 0 if it does not.
   * Returns whether the charge stays.
   */
  count(status: number | undefined): boolean {
    if (!this.outcome.taken) return false;
    if (!this.demand.counts) return true;

    const counts = status !== undefined && isCounted(this.demand, status);
    if (!this.isSettled) void this.correctTo(counts ? this.demand.cost : 0);
    noteCounted(this.engine, this.take, this.tokens);
    return counts || this.isSettled;
  }

  /** @param onChange Called when `latest` has changed. */
  toUsage(onChange?: () => void): Usage {
    const decisionAfter = async (correction: Promise<unknown>): Promise<Decision> => {
      await correction;
      onChange?.();
      return toDecision(this.latest);
    };
    return {
      decision: this.decision,
      settle: (cost) => decisionAfter(this.settle(cost)),
      observe: (observation) => decisionAfter(this.observe(observation)),
    };
  }

  /** Gives back what has not drained, or releases the slots. A cost that was settled stands. */
  refund(): Promise<unknown> | undefined {
    return this.isSettled ? undefined : this.correctTo(0);
  }

  /** The queue may give a call the take of another call, which cost more. This gives back the difference. */
  fitToDemand(): Promise<unknown> | undefined {
    return this.correctTo(this.demand.cost);
  }

  private withRealWait(decision: Decision): Decision {
    if (this.waitedMs !== undefined) decision.delayMs = Math.ceil(this.waitedMs);
    return decision;
  }

  private async settle(cost: number): Promise<void> {
    const { rule } = this.take;
    if (!isCost(cost)) {
      logger.error(
        `Rate limit "${rule.name}": settle got ${inspect(cost)}, so the charge stays. Give a number of 0 or more.`,
      );
      return;
    }
    const isLeased = this.take.lease !== 0;
    if (isLeased) return;
    this.isSettled = true;
    await this.correctTo(cost);
  }

  private observe(observation: Observation): Promise<unknown> {
    // It goes after any earlier settle. Otherwise that settle's refund would raise what this has lowered.
    const send = (): Promise<unknown> => this.sendObservation(observation);
    this.lastCorrection = this.lastCorrection ? this.lastCorrection.then(send) : send();
    return this.lastCorrection;
  }

  private sendObservation(observation: Observation): Promise<unknown> {
    const { id } = this.demand;
    const rule = this.engine.overrides.apply(this.demand.rule, id);
    // Slots are held by leases, so nobody else's use can be added to them.
    const hasCount = rule.capacity < Infinity && !rule.holdsSlots;
    const used = hasCount ? Math.max(0, rule.capacity - remainingIn(observation)) : 0;
    const blockMs = blockMsIn(observation, this.engine.backend.now());
    if (used === 0 && blockMs === 0) return Promise.resolve();

    return this.engine.correct([observe(rule, id, used, blockMs)], (outcome) => {
      this.latest = outcome;
    });
  }

  /** Corrects the charge from wherever it stands, so that repeating a call changes nothing. */
  private correctTo(cost: number): Promise<unknown> | undefined {
    const before = this.tokens;
    if (!this.outcome.taken || before === cost) return this.lastCorrection;
    this.tokens = cost;
    this.reporter?.reportCorrection(this.demand, cost - before, this.outcome.state.at);

    const storeCountsNothing = this.take.rule.capacity === Infinity && this.take.units === 0;
    if (storeCountsNothing) return this.lastCorrection;

    // Corrections go one after another, because a refund that overtook a raise would be cut short.
    if (this.lastCorrection) this.lastCorrection = this.lastCorrection.then(() => this.sendSettle(before, cost));
    else this.lastCorrection = this.sendSettle(before, cost);
    return this.lastCorrection;
  }

  /** A settle must name the charge as Redis has it. Under `tolerance`, we learn that only a moment after the take. */
  private sendSettle(from: number, to: number): Promise<unknown> {
    const { receipt } = this.outcome;
    if (!receipt) return this.applySettle(this.outcome, from, to);
    return receipt.confirmed().then((taken) => this.applySettle(taken ?? this.outcome, from, to));
  }

  /** The operations are made only now, because they are numbered in the order in which they are sent. */
  private applySettle(taken: Outcome, from: number, to: number): Promise<unknown> {
    const { departure } = this;
    const operations: Operation[] = [settle(this.take, taken, from, to)];
    if (departure?.outcome.taken) operations.push(settle(departure.take, departure.outcome, from, to));

    return this.engine.correct(operations, (outcome) => {
      this.latest = outcome;
      this.onCorrected?.();
    });
  }
}
