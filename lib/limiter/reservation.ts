import type { Decision } from '../core/decision.js';
import type { Demand } from '../core/operation.js';
import type { Charge } from './charge.js';

/** Why a request or call was refused. If several limits refuse it, this is the one with the longest wait. */
export interface Refusal<D extends Demand = Demand> {
  readonly demand: D;
  readonly decision: Decision;
  /** For a wait: the cause in words. */
  readonly why?: string;
}

/** All that one request or call has been charged, and the one handle that ends it. */
export class Reservation<D extends Demand = Demand> {
  /** Whether several calls share it, as the fields of one GraphQL operation do. See `countShared`. */
  isShared = false;
  /** If it is shared: the charges that one of the calls has counted. */
  private counted: Set<Charge> | undefined;
  private takesMoreStatuses = true;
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

  /** Refunds the charges whose `count` does not count this status. A request with no status counts for none of them. */
  count(status?: number): void {
    if (!this.takesMoreStatuses) return;
    if (this.isShared) return this.countShared(status);
    this.takesMoreStatuses = false;
    for (const charge of this.charges) charge.count(status);
  }

  /** The work has ended, so its slots are free. */
  end(): Promise<unknown> | undefined {
    this.hasEnded = true;
    return refundAll(this.charges.filter(({ take }) => take.rule.holdsSlots));
  }

  /** The work will not run, so everything is given back. */
  cancel(): Promise<unknown> | undefined {
    this.takesMoreStatuses = false;
    return refundAll(this.charges);
  }

  /**
   * Each of the calls gives its own status, and a charge stays if any of them counts. So a charge that one call has
   * refunded may be charged again by the next.
   */
  private countShared(status: number | undefined): void {
    if (status === undefined) this.takesMoreStatuses = false;
    this.counted ??= new Set();
    for (const charge of this.charges) {
      if (this.counted.has(charge)) continue;
      const stays = charge.count(status);
      if (stays) this.counted.add(charge);
    }
  }
}

function refundAll(charges: readonly Charge[]): Promise<unknown> | undefined {
  if (charges.length === 1) return charges[0].refund();
  return Promise.all(charges.map((charge) => charge.refund()));
}
