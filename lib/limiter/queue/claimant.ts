import { type Claim, CLAIM_GRACE_MS, LONGEST_RENEWAL_MS, type Wish } from '../../core/claim.js';
import { type Demand, NEVER, type Outcome, type Peek, type Take } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Engine } from '../engine.js';

/**
 * No message tells us what other processes do, so a line that waits checks now and then, which also renews its claim.
 * It checks less often as the wait gets longer.
 */
const SHARE_OF_WAIT = 1 / 8;
const CHECK_MS = {
  forSlots: { least: 10, most: 250 },
  withRivals: { least: 100, most: LONGEST_RENEWAL_MS },
  alone: { least: LONGEST_RENEWAL_MS, most: LONGEST_RENEWAL_MS },
};

type Writable<T> = { -readonly [K in keyof T]: T[K] };

/** Keeps this process's claim on one limit and key up to date. store/redis/lua/claims.ts says what a claim does. */
export class Claimant {
  /** The last request that changed the claim, and the tokens that are still claimed. */
  private last: Take | Peek | undefined;
  private claimed = 0;
  private hasRivals = false;
  private checkAt = -Infinity;
  private waitsSince: number;

  constructor(private readonly engine: Engine) {
    this.waitsSince = engine.clock.now();
  }

  takeFor(demand: Demand, withinMs: number, wish: Wish, now: number): Take {
    const take = waitingTake(this.engine, demand, withinMs);
    if (take.claim) take.claim = this.claimFor(take.rule, wish, now);
    return take;
  }

  /** Asks for the state and renews the claim, but takes nothing. */
  checkFor(demand: Demand, withinMs: number, wish: Wish, now: number): Peek {
    const { rule, id, cost, units, ceiling } = waitingTake(this.engine, demand, withinMs);
    const wanted = canCompete(rule, ceiling) ? wish.wanted : 0;
    return { type: 'peek', rule, id, cost, units, ceiling, claim: this.claimFor(rule, { ...wish, wanted }, now) };
  }

  /** When to send such a check. */
  nextCheckAt({ claim }: Peek): number {
    const known = this.last?.claim;
    const hasNewRank = known?.priority !== claim!.priority || known.keptSince !== claim!.keptSince;
    const isOutdated = claim!.wanted > 2 * this.claimed || (hasNewRank && this.claimed > 0);
    return isOutdated ? -Infinity : this.checkAt;
  }

  onAnswer(request: Take | Peek, outcome: Outcome, sentAt: number): void {
    const { claim, rule } = request;
    if (outcome.taken) this.waitsSince = sentAt;
    // A take that fits changes nothing if another in its list is refused.
    const hasEffect = request.type === 'peek' || outcome.taken || outcome.reason !== undefined;
    if (claim) this.hasRivals = outcome.rivals !== undefined;
    if (claim && hasEffect) {
      this.last = request;
      this.claimed = Math.max(0, claim.wanted - (outcome.taken ? request.cost : 0));
      this.checkAt = sentAt + Math.min(claim.keepMs - CLAIM_GRACE_MS, this.checkEveryMs(rule, sentAt));
    } else if (this.claimed === 0) {
      this.checkAt = sentAt + this.checkEveryMs(rule, sentAt);
    }
  }

  /** Nobody waits for this limit any more. */
  withdraw(): void {
    if (this.claimed === 0) return;
    this.claimed = 0;
    const { rule, id, cost, units, ceiling, claim } = this.last!;
    void this.engine.apply([{ type: 'peek', rule, id, cost, units, ceiling, claim: { ...claim!, wanted: 0 } }]);
  }

  private claimFor(rule: Rule, wish: Wish, now: number): Claim {
    const { priority, cost, wanted, keptSince } = wish;
    const keepMs = this.checkEveryMs(rule, now) + CLAIM_GRACE_MS;
    return { owner: this.engine.backend.lease, priority, cost, wanted, keptSince, keepMs };
  }

  private checkEveryMs(rule: Rule, now: number): number {
    const forOthers = this.hasRivals ? CHECK_MS.withRivals : CHECK_MS.alone;
    const { least, most } = rule.holdsSlots ? CHECK_MS.forSlots : forOthers;
    return Math.min(most, Math.max(least, (now - this.waitsSince) * SHARE_OF_WAIT));
  }
}

/**
 * The take of a call that may wait. It leaves room for the claims of other processes, but claims nothing itself.
 * To wait is not to be refused, so it never starts a block.
 */
export function waitingTake(engine: Engine, demand: Demand, withinMs?: number): Writable<Take> {
  // The take is new, and to copy it would make a free slot a tenth slower.
  const take: Writable<Take> = engine.takeFor(demand, demand.onlyIfUnblocked ? Infinity : withinMs);
  const { rule, ceiling, units, priority, cost } = take;
  const owner = engine.backend.lease;
  take.blockMs = 0;
  if (units > 0 && canCompete(rule, ceiling)) {
    take.claim = { owner, priority, cost, wanted: 0, keptSince: Infinity, keepMs: CLAIM_GRACE_MS };
  }
  return take;
}

/** A request that always fits, or never does, has no turn to wait for. */
function canCompete(rule: Rule, ceiling: number): boolean {
  return rule.enforced && ceiling !== NEVER && ceiling < Infinity;
}
