import { Subject } from 'rxjs';
import type { ModuleSettings } from '../config/module-options.js';
import type { Decision } from '../core/decision.js';
import type { Demand, Outcome } from '../core/operation.js';
import { describeOverload, type OverloadEvent, type SheddingEvent } from '../overload/episodes.js';
import { Misconfigured, type Unreachable } from '../store/store.js';
import type { ChangeEvent, RateLimitEvent } from './events.js';
import { logger } from './logger.js';
import type { Stats } from './support/stats.js';

const DURING_AN_OUTAGE = {
  local: 'Each process limits by itself',
  allow: 'Every request is admitted',
  deny: 'Limited requests get 503',
};

/** Tells the app what happens, as events and in the log. */
export class Reporter {
  readonly events = new Subject<RateLimitEvent>();
  readonly roundTrips = new Subject<number>();
  /** The overload that is under way. */
  overload: OverloadEvent | undefined;
  /** Set once the app has asked for them. */
  stats: Stats | undefined;

  constructor(private readonly onOutage: ModuleSettings['onOutage']) {}

  /** Without subscribers, the hot path does not build its events. */
  get hasSubscribers(): boolean {
    return this.events.observed;
  }

  reportDecision(decision: Decision, { rule, key, cost }: Demand, { taken, state }: Outcome): void {
    this.events.next({ type: 'decision', ...decision, dryRun: rule.dryRun, cost, charged: taken, at: state.at, key });
  }

  /** The process itself has refused a call that was to wait, so there is no outcome from the store. */
  reportFailedWait(decision: Decision, { rule, key, cost }: Demand, at: number): void {
    this.stats?.countRefusal(rule, at);
    this.events.next({ type: 'decision', ...decision, dryRun: rule.dryRun, cost, charged: false, at, key });
  }

  reportCorrection({ rule, key }: Demand, addedCost: number, chargedAt: number): void {
    this.events.next({ type: 'correction', name: rule.name, dryRun: rule.dryRun, cost: addedCost, at: chargedAt, key });
  }

  reportChange(change: Omit<ChangeEvent, 'type'>): void {
    this.events.next({ type: 'change', ...change });
  }

  reportOverload(event: SheddingEvent): void {
    if (event.type === 'overload') {
      this.overload = event;
      logger.warn(describeOverload(event));
    } else if (event.type === 'overload-end') {
      this.overload = undefined;
      logger.log(describeOverload(event));
    }
    this.events.next(event);
  }

  /** Each argument says why Redis is down. It is undefined if Redis is up. */
  reportHealth(before: Unreachable | undefined, now: Unreachable | undefined): void {
    if (now && !before) {
      logger.warn(`Redis is not available (${now.message}). ${DURING_AN_OUTAGE[this.onOutage]} until it is back.`);
      this.events.next({ type: 'outage', cause: now.message });
    } else if (before && !now) {
      logger.log('Redis is back.');
      this.events.next({ type: 'recovery' });
    } else if (now instanceof Misconfigured && !(before instanceof Misconfigured)) {
      logger.error(`Redis rejected our connection (${now.message}). Check the password, the ACL and the certificate.`);
    }
  }

  close(): void {
    this.events.complete();
    this.roundTrips.complete();
  }
}
