import type { Decision } from '../core/decision.js';
import type { Demand } from '../core/operation.js';
import type { Charge } from './charge.js';

/** Which demand was refused longest, and why. */
export interface Refusal<D extends Demand = Demand> {
  readonly demand: D;
  readonly decision: Decision;
  /** For a wait: the cause in words. */
  readonly why?: string;
}

/** All that one request or call has been charged, and the one handle that ends it. */
export class Reservation<D extends Demand = Demand> {
  /** Whether several calls share it. Each gives its status, and a charge stays if any of them counts. */
  isShared = false;
  private isCounted = false;
  private hasEnded = false;

  /** @param charges One for each demand, in order. After a refused wait there are none. */
  constructor(
    public charges: Charge<D>[],
    readonly refusal?: Refusal<D>,
  ) {}

  /** Takes over what a later step of the same request was charged. */
  add(later: Reservation<D>): void {
    this.charges.push(...later.charges);
    // The client may have left while the store was deciding.
    if (this.hasEnded) void later.end();
  }

  /** Refunds one demand, as if it had not been made. */
  async withdraw(demand: D): Promise<void> {
    const charge = this.charges.find((each) => each.demand === demand);
    this.charges = this.charges.filter((each) => each !== charge);
    await charge?.refund();
  }

  async withdrawAll(): Promise<void> {
    await refundAll(this.charges.splice(0));
  }

  /** Refunds the charges that do not count a response with this status, once. Without one, no `count` counts it. */
  count(status?: number): void {
    if (this.isCounted) return;
    this.isCounted = !this.isShared || status === undefined;
    for (const charge of this.charges) charge.count(status);
  }

  /** The work has ended, so its slots are free. */
  end(): Promise<unknown> | undefined {
    this.hasEnded = true;
    return refundAll(this.charges.filter(({ take }) => take.rule.holdsSlots));
  }

  /** The work will not run, so everything is given back. */
  cancel(): Promise<unknown> | undefined {
    this.isCounted = true;
    return refundAll(this.charges);
  }
}

function refundAll(charges: readonly Charge[]): Promise<unknown> | undefined {
  return charges.length === 1 ? charges[0].refund() : Promise.all(charges.map((charge) => charge.refund()));
}
