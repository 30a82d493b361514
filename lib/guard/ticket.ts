import type { Outcome } from '../bucket/arithmetic.js';
import { adjust, type Charge, isCost } from '../bucket/charge.js';
import { type Decision, toDecision } from '../bucket/decision.js';
import type { Limiter } from '../limiter.js';
import type { RouteLimit } from './routes.js';

/** What one limit has charged one request. */
export class Ticket {
  /** The bucket after the latest correction. */
  latest: Outcome;
  /** Undefined when there is nothing to correct: never charged, or given back for good. */
  private paid: number | undefined;

  constructor(
    readonly limit: RouteLimit,
    private readonly charge: Charge,
    readonly outcome: Outcome,
    private readonly limiter: Limiter,
  ) {
    this.latest = outcome;
    this.paid = outcome.taken ? charge.cost : undefined;
  }

  /** Moves the charge to `cost`, from wherever it stands, so that repeating a call changes nothing. */
  async settle(cost: number): Promise<Decision> {
    const { rule, id } = this.charge;
    if (!isCost(cost)) throw new TypeError(`Rate limit "${rule.name}": settle takes a finite number, 0 or more.`);
    if (this.paid !== undefined && this.paid !== cost) {
      const difference = cost - this.paid;
      this.paid = cost;
      this.latest = await this.limiter.apply([adjust(rule, id, difference)], ([only]) => only);
    }
    return toDecision(this.latest);
  }

  giveBack(): Promise<unknown> {
    const settled = this.settle(0);
    this.paid = undefined;
    return settled;
  }
}
