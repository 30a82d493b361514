import { applyCharges, type Bucket, type Outcome } from '../bucket/arithmetic.js';
import { Action, asksAdmission, type Charge } from '../bucket/charge.js';
import type { Clock } from '../bucket/clock.js';
import { refuses, retryAfterMs } from '../bucket/decision.js';
import type { Done, Store } from './store.js';

/** How long a refund or reset in another process can go unnoticed here. */
const FRESH_MS = 100;
const MAX_ENTRIES = 10_000;

/** Refuses in the process when Redis has just shown that it would refuse too. It never admits. */
export class RefusalCacheStore implements Store {
  private readonly sightings = new Map<string, Outcome>();
  private expiry: NodeJS.Timeout | undefined;

  constructor(
    private readonly inner: Store,
    private readonly clock: Clock,
  ) {}

  apply(charges: readonly Charge[], done: Done): void {
    if (this.sightings.size > 0) {
      const refusal = this.recall(charges, this.clock.now());
      if (refusal) return done(refusal);
      this.forget(charges);
    }
    this.inner.apply(charges, (result) => {
      if (Array.isArray(result) && result.some(refuses)) this.remember(result);
      // A refusal that was on its way when these were sent has been remembered since.
      else if (this.sightings.size > 0) this.forget(charges);
      done(result);
    });
  }

  open(): Promise<void> {
    return this.inner.open();
  }

  close(): Promise<void> {
    return this.inner.close();
  }

  private recall(charges: readonly Charge[], now: number): Outcome[] | undefined {
    const buckets: Bucket[] = [];
    let doubtMs = 0;
    for (const charge of charges) {
      const sighting = this.sightings.get(charge.id);
      if (!sighting || !asksAdmission(charge)) return undefined;
      const { level, at, tokensPerMs, blockedMs, lagMs } = sighting;
      if (now < at || now - at + lagMs >= FRESH_MS) return undefined;
      if (charge.rule.tokensPerMs !== sighting.charge.rule.tokensPerMs) return undefined;
      buckets.push({ level, at, tokensPerMs, blockedMs });
      doubtMs = Math.max(doubtMs, lagMs);
    }
    const outcomes = applyCharges(charges, buckets, now);
    let certain = false;
    for (const outcome of outcomes) {
      // A block has to start in Redis, where every process sees it.
      if (outcome.reason === 'exhausted' && outcome.charge.blockMs > 0) return undefined;
      // The retry time is rounded up, by less than the 1 ms added here.
      certain ||= outcome.charge.action === Action.Take && retryAfterMs(outcome) >= doubtMs + 1;
    }
    return certain ? outcomes : undefined;
  }

  private remember(outcomes: Outcome[]): void {
    // On real time, so that it also happens under a manual clock that stands still.
    this.expiry ??= setTimeout(() => {
      this.expiry = undefined;
      this.sightings.clear();
    }, FRESH_MS).unref();
    // Forgetting frees nobody: it only costs a call to Redis.
    if (this.sightings.size + outcomes.length > MAX_ENTRIES) this.sightings.clear();
    for (const outcome of outcomes) {
      if (!outcome.degraded) this.sightings.set(outcome.charge.id, outcome);
    }
  }

  private forget(charges: readonly Charge[]): void {
    for (const { id } of charges) this.sightings.delete(id);
  }
}
