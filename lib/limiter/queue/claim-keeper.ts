import { type Claim, CLAIM_GRACE_MS, LONGEST_RENEWAL_MS, type Wish } from '../../core/claim.js';
import { type Demand, NEVER, type Outcome, type Peek, type Take } from '../../core/operation.js';
import type { Rule } from '../../core/rule.js';
import type { Engine } from '../engine.js';

/** A line polls less often as the wait gets longer: after this share of the time that it has waited, within bounds. */
const SHARE_OF_WAIT = 1 / 8;
const POLL_EVERY_MS = {
  forSlots: { least: 10, most: 250 },
  withRivals: { least: 100, most: LONGEST_RENEWAL_MS },
  alone: { least: LONGEST_RENEWAL_MS, most: LONGEST_RENEWAL_MS },
};
/** A claim is renewed at once when the process wants this many times more than it has claimed. */
const GROWTH_BEFORE_RENEWAL = 2;

type Writable<T> = { -readonly [K in keyof T]: T[K] };

/**
 * Keeps this process's *claim* on one limit and key up to date. A claim tells the other processes, its *rivals*, what
 * this one waits for, so that they leave room for it. store/redis/lua/claims.ts has the rules.
 *
 * Each take carries the claim. Between takes, the line *polls*: it sends a peek that renews the claim. No message tells
 * us what other processes have taken or released, so a poll is also how the line finds that out.
 */
export class ClaimKeeper {
  /** The last request that changed the claim in the store. */
  private lastRequest: Take | Peek | undefined;
  private claimedTokens = 0;
  private hasRivals = false;
  private nextPollAt = -Infinity;
  /** When the line last got something, or else when it was made. */
  private waitsSince: number;

  constructor(private readonly engine: Engine) {
    this.waitsSince = engine.clock.now();
  }

  takeFor(demand: Demand, withinMs: number, wish: Wish, now: number): Take {
    const take = waitingTake(this.engine, demand, withinMs);
    if (take.claim) take.claim = this.claimFor(take.rule, wish, now);
    return take;
  }

  /** A poll asks for the state and renews the claim, but takes nothing. */
  pollFor(demand: Demand, withinMs: number, wish: Wish, now: number): Peek {
    const take = waitingTake(this.engine, demand, withinMs);
    const wanted = canCompete(take.rule, take.ceiling) ? wish.wanted : 0;
    return peekLike(take, this.claimFor(take.rule, { ...wish, wanted }, now));
  }

  /** When to send this poll. If the claim in the store is far from what the poll says, that is at once. */
  dueTimeOf(poll: Peek): number {
    const claim = poll.claim!;
    const stored = this.lastRequest?.claim;
    const hasNewRank = stored?.priority !== claim.priority || stored.keptSince !== claim.keptSince;
    const wantsMuchMore = claim.wanted > GROWTH_BEFORE_RENEWAL * this.claimedTokens;
    const isOutdated = wantsMuchMore || (hasNewRank && this.claimedTokens > 0);
    return isOutdated ? -Infinity : this.nextPollAt;
  }

  onAnswer(request: Take | Peek, outcome: Outcome, sentAt: number): void {
    const { claim, rule } = request;
    if (outcome.taken) this.waitsSince = sentAt;
    if (claim) this.hasRivals = outcome.rivals !== undefined;

    // A take that fits leaves no claim if another take in its list is refused.
    const hasEffect = request.type === 'peek' || outcome.taken || outcome.reason !== undefined;
    if (claim && hasEffect) {
      const takenTokens = outcome.taken ? request.cost : 0;
      const renewWithinMs = claim.keepMs - CLAIM_GRACE_MS;
      this.lastRequest = request;
      this.claimedTokens = Math.max(0, claim.wanted - takenTokens);
      this.nextPollAt = sentAt + Math.min(renewWithinMs, this.pollEveryMs(rule, sentAt));
    } else if (this.claimedTokens === 0) {
      // There is no claim to renew, so this answer is as good as a poll's.
      this.nextPollAt = sentAt + this.pollEveryMs(rule, sentAt);
    }
  }

  /** Nobody waits for this limit any more. */
  withdraw(): void {
    if (this.claimedTokens === 0) return;
    this.claimedTokens = 0;
    const request = this.lastRequest!;
    void this.engine.apply([peekLike(request, { ...request.claim!, wanted: 0 })]);
  }

  private claimFor(rule: Rule, wish: Wish, now: number): Claim {
    const { priority, cost, wanted, keptSince } = wish;
    const keepMs = this.pollEveryMs(rule, now) + CLAIM_GRACE_MS;
    return { owner: this.engine.backend.ownerId, priority, cost, wanted, keptSince, keepMs };
  }

  private pollEveryMs(rule: Rule, now: number): number {
    const forTokens = this.hasRivals ? POLL_EVERY_MS.withRivals : POLL_EVERY_MS.alone;
    const { least, most } = rule.holdsSlots ? POLL_EVERY_MS.forSlots : forTokens;
    const waitedMs = now - this.waitsSince;
    return Math.min(most, Math.max(least, waitedMs * SHARE_OF_WAIT));
  }
}

/**
 * The take of a call that may wait. It leaves room for the claims of other processes, but claims nothing itself.
 * To wait is not to be refused, so it never starts a block.
 */
export function waitingTake(engine: Engine, demand: Demand, withinMs?: number): Writable<Take> {
  // We change the new take in place, because to copy it would make a free slot a tenth slower.
  const take: Writable<Take> = engine.takeFor(demand, demand.onlyIfUnblocked ? Infinity : withinMs);
  const { rule, ceiling, units, priority, cost } = take;
  const owner = engine.backend.ownerId;
  take.blockMs = 0;
  if (units > 0 && canCompete(rule, ceiling)) {
    take.claim = { owner, priority, cost, wanted: 0, keptSince: Infinity, keepMs: CLAIM_GRACE_MS };
  }
  return take;
}

function peekLike({ rule, id, cost, units, ceiling }: Take | Peek, claim: Claim): Peek {
  return { type: 'peek', rule, id, cost, units, ceiling, claim };
}

/** A request that always fits, or never does, has no turn to wait for. */
function canCompete(rule: Rule, ceiling: number): boolean {
  return rule.enforced && ceiling !== NEVER && ceiling < Infinity;
}
