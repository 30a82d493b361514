import { Subject } from 'rxjs';
import type { ModuleSettings } from '../config/module-options.js';
import type { Clock } from '../core/clock.js';
import type { Decision } from '../core/decision.js';
import { type Demand, type Operation, type Outcome, take, type Take } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { describeOverload, type SheddingEvent } from '../overload/episodes.js';
import { type Backend, createBackend } from '../store/backend.js';
import { Misconfigured, type Unreachable } from '../store/store.js';
import type { RateLimitEvent } from './events.js';
import { logger } from './logger.js';
import { Overrides } from './overrides/overrides.js';

const MEANWHILE = {
  local: 'Each process limits by itself',
  allow: 'Every request is admitted',
  deny: 'Limited requests get 503',
};

/** The limiter's way to the store: it applies operations under the overrides in force, and reports what happens. */
export class Engine {
  /** Why Redis is down, while it is. */
  outage: Unreachable | undefined;
  /** Whether the store has been opened. */
  isReady = false;
  /** Whether it has been closed. It has then forgotten all use. */
  isClosed = false;
  readonly events = new Subject<RateLimitEvent>();
  /** Told of what this process has refunded, released, reset or blocked. */
  onCorrection: ((outcome: Outcome) => void) | undefined;
  readonly clock: Clock;
  readonly overrides: Overrides;
  readonly backend: Backend;
  private opening: Promise<void> | undefined;

  constructor(private readonly settings: ModuleSettings) {
    this.clock = settings.clock;
    this.backend = createBackend(settings, {
      onHealth: (cause) => this.reportHealth(cause),
      onOverrides: (version, dataWasLost) => this.overrides.copy.follow(version, dataWasLost),
      onProblem: (message) => logger.error(message),
    });
    this.overrides = new Overrides(this.backend, settings.enabled);
  }

  /** Rejects, with `Unreachable`, only for the operations that must not be put off in an outage. */
  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    // Another module's start-up, or a test that never calls `init`, can get here first.
    if (!this.isReady) return this.open().then(() => this.apply(operations));
    return this.backend.store.apply(operations);
  }

  /** Applies corrections, and tells the calls that wait for the same limits. Gives the first outcome to `onDone`. */
  correct(operations: readonly Operation[], onDone?: (outcome: Outcome) => void): Promise<Outcome[]> {
    return this.apply(operations).then((outcomes) => {
      onDone?.(outcomes[0]);
      for (const outcome of outcomes) this.onCorrection?.(outcome);
      return outcomes;
    });
  }

  /** The take for a demand, under the overrides in force. */
  takeFor({ rule, id, cost, priority, ignoresOverrides }: Demand, withinMs?: number): Take {
    const inForce = ignoresOverrides ? rule : this.overrides.apply(rule, id);
    const own = take(inForce, id, cost, priority, withinMs, this.backend.lease);
    return own.rule.expiry && own.blockMs > 0 ? { ...own, ...this.blocksUnder(own.rule) } : own;
  }

  /** The blocks that a refusal may start now. One that begins under a temporary override ends with it. */
  blocksUnder({ blockMs, blockSteps, expiry }: Rule): Pick<Take, 'blockMs' | 'blockSteps'> {
    const longestMs = expiry ? Math.max(1, expiry.at - this.backend.now()) : Infinity;
    return { blockMs: Math.min(blockMs, longestMs), blockSteps: blockSteps?.map((ms) => Math.min(ms, longestMs)) };
  }

  report(decision: Decision, { rule, key, cost }: Demand, charged: boolean, at: number = this.backend.now()): void {
    this.events.next({ type: 'decision', ...decision, dryRun: rule.dryRun, cost, charged, at, key });
  }

  /** The charge that was made at `at` has changed by `cost`. */
  reportCorrection({ rule, key }: Demand, cost: number, at: number): void {
    this.events.next({ type: 'correction', name: rule.name, dryRun: rule.dryRun, cost, at, key });
  }

  reportOverload(event: SheddingEvent): void {
    if (event.type === 'overload') logger.warn(describeOverload(event));
    if (event.type === 'overload-end') logger.log(describeOverload(event));
    this.events.next(event);
  }

  open(): Promise<void> {
    return (this.opening ??= this.openBackend());
  }

  async close(): Promise<void> {
    await this.opening?.catch(() => {});
    this.opening ??= Promise.resolve();
    this.isReady = true;
    await this.backend.close();
    this.isClosed = true;
    this.events.complete();
  }

  private async openBackend(): Promise<void> {
    if (!this.settings.enabled) logger.warn('Rate limits are off, because "enabled" is false.');
    else if (!this.settings.redis) logger.log('No "redis" option: limits are in memory, and each process has its own.');
    try {
      await this.backend.open();
      await this.overrides.copy.loading;
      this.isReady = true;
    } catch (error) {
      await this.backend.close();
      throw error;
    }
  }

  private reportHealth(cause: Unreachable | undefined): void {
    const before = this.outage;
    this.outage = cause;
    if (cause && !before) {
      logger.warn(`Redis is not available (${cause.message}). ${MEANWHILE[this.settings.onOutage]} until it is back.`);
      this.events.next({ type: 'outage', cause: cause.message });
    } else if (before && !cause) {
      logger.log('Redis is back.');
      this.events.next({ type: 'recovery' });
    } else if (cause instanceof Misconfigured && !(before instanceof Misconfigured)) {
      logger.error(
        `Redis rejected our connection (${cause.message}). Check the password, the ACL and the certificate.`,
      );
    }
  }
}
