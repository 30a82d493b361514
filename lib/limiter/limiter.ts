import { Subject } from 'rxjs';
import type { ModuleSettings } from '../config/module-options.js';
import type { Clock } from '../core/clock.js';
import { type Decision, toReportedDecision } from '../core/decision.js';
import type { Id } from '../core/id.js';
import { Callers } from '../core/key.js';
import { type Demand, type Operation, type Outcome, take, type Take } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { type Backend, createBackend } from '../store/backend.js';
import { applyAsync, Misconfigured, type Read, type Unreachable } from '../store/store.js';
import type { RateLimitEvent } from './events.js';
import { LimitRegistry } from './limit-registry.js';
import { logger } from './logger.js';
import { Overrides } from './overrides.js';
import { WaitingRoom } from './waiting/waiting-room.js';

const MEANWHILE = {
  local: 'Each process limits by itself',
  allow: 'Every request is admitted',
  deny: 'Limited requests get 503',
};

/** What the service and the guard share: the store and its health, the declared limits, overrides, and waiting. */
export class Limiter {
  /** Why Redis is down, while it is. */
  outage: Unreachable | undefined;
  /** Whether the store has been opened. */
  isReady = false;
  readonly events = new Subject<RateLimitEvent>();
  readonly registry = new LimitRegistry();
  readonly clock: Clock;
  private readonly callers: Callers;
  readonly overrides: Overrides;
  readonly room: WaitingRoom;
  private readonly backend: Backend;
  private opening: Promise<void> | undefined;

  constructor(readonly settings: ModuleSettings) {
    this.clock = settings.clock;
    this.callers = new Callers(settings.ipv6Subnet, settings.redis !== undefined);
    this.backend = createBackend(settings, {
      onHealth: (cause) => this.reportHealth(cause),
      onOverrides: (version, dataWasLost) => this.overrides.follow(version, dataWasLost),
      onProblem: (message) => logger.error(message),
    });
    this.overrides = new Overrides(this.backend, settings.enabled);
    this.room = new WaitingRoom(this);
    this.registry.register('RateLimitModule', settings.definitions);
    this.registry.register('RateLimitModule', settings.limits);
  }

  /** The store's time, in milliseconds since 1970. */
  now(): number {
    return this.backend.now();
  }

  /** Rejects, with `Unreachable`, only for the operations that must not be put off in an outage. */
  apply<T = Outcome[]>(operations: readonly Operation[], read?: Read<T>): Promise<T> {
    // Another module's start-up, or a test that never calls `init`, can get here first.
    if (!this.isReady) return this.open().then(() => this.apply(operations, read));
    const outcomes = this.backend.applyNow?.(operations);
    if (outcomes) return Promise.resolve(read ? read(outcomes) : (outcomes as T));
    return applyAsync(this.backend.store, operations, read);
  }

  /** Undefined if `key` is not a valid key. */
  idOf({ tag }: Rule, key: unknown): Id | undefined {
    const caller = this.callers.of(key);
    return caller === undefined ? undefined : { limit: tag, caller };
  }

  /** The take for a demand, under the overrides in force. */
  takeFor({ rule, id, cost }: Demand, withinMs?: number): Take {
    return take(this.overrides.apply(rule, id), id, cost, withinMs);
  }

  /** Applies takes, and reports their decisions as events. */
  decide<T = Outcome[]>(takes: readonly Take[], read?: Read<T>): Promise<T> {
    if (!this.events.observed) return this.apply(takes, read);
    // Through a promise, so that subscribers run in the async context of the request.
    return this.apply(takes).then((outcomes) => {
      this.reportAll(outcomes);
      return read ? read(outcomes) : (outcomes as T);
    });
  }

  /** Applies corrections, and tells the calls that wait for the same limits. */
  correct<T = Outcome[]>(operations: readonly Operation[], read?: Read<T>): Promise<T> {
    return this.apply(operations).then((outcomes) => {
      this.room.notify(outcomes[0]);
      return read ? read(outcomes) : (outcomes as T);
    });
  }

  reportAll(outcomes: readonly Outcome[]): void {
    if (!this.events.observed) return;
    for (const outcome of outcomes) this.report(toReportedDecision(outcome), outcome.operation.rule.dryRun);
  }

  report(decision: Decision, dryRun: boolean): void {
    this.events.next({ type: 'decision', ...decision, dryRun });
  }

  open(): Promise<void> {
    return (this.opening ??= this.openBackend());
  }

  async close(): Promise<void> {
    await this.opening?.catch(() => {});
    this.opening ??= Promise.resolve();
    this.isReady = true;
    await this.backend.close();
    this.events.complete();
  }

  private async openBackend(): Promise<void> {
    if (!this.settings.enabled) logger.warn('Rate limits are off, because "enabled" is false.');
    else if (!this.settings.redis) logger.log('No "redis" option: limits are in memory, and each process has its own.');
    try {
      await this.backend.open();
      await this.overrides.loading;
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
