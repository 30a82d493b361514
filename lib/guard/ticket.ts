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

  async settle(cost: number): Promise<Decision> {
    const { name } = this.charge.rule;
    if (!isCost(cost)) throw new TypeError(`Rate limit "${name}": settle takes a finite number, 0 or more.`);
    return toDecision(await this.moveTo(cost));
  }

  giveBack(): Promise<Outcome> {
    const moved = this.moveTo(0);
    this.paid = undefined;
    return moved;
  }

  /** Moves the charge to `cost`, from wherever it stands, so that repeating a call changes nothing. */
  private async moveTo(cost: number): Promise<Outcome> {
    if (this.paid === undefined || this.paid === cost) return this.latest;
    const correction = adjust(this.charge.rule, this.charge.id, cost - this.paid);
    this.paid = cost;
    [this.latest] = await this.limiter.apply([correction]);
    return this.latest;
  }
}
