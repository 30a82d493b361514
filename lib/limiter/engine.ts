import type { ModuleSettings } from '../config/module-options.js';
import type { Callers } from '../core/callers.js';
import type { Clock } from '../core/clock.js';
import { type Demand, type Operation, type Outcome, take, type Take } from '../core/operation.js';
import type { Rule } from '../core/rule.js';
import { within } from '../core/within.js';
import { type Backend, createBackend } from '../store/backend.js';
import type { Unreachable } from '../store/store.js';
import { logger } from './logger.js';
import { Overrides } from './overrides/overrides.js';
import type { Reporter } from './reporter.js';

/** The limiter's way to the store. It opens and closes the store, and applies operations under the overrides in force. */
export class Engine {
  /** Why Redis is down, while it is. */
  outage: Unreachable | undefined;
  /** Whether operations can go straight to the store, without waiting for `open`. */
  isReady = false;
  /** A store that has been closed has forgotten all use. */
  isClosed = false;
  /** The queue listens here for what this process has refunded, released, reset or blocked. */
  onCorrection: ((outcome: Outcome) => void) | undefined;
  readonly clock: Clock;
  readonly overrides: Overrides;
  readonly backend: Backend;
  private opening: Promise<void> | undefined;
  private isIdle = false;

  constructor(
    private readonly settings: ModuleSettings,
    private readonly reporter: Reporter,
    callers: Callers,
  ) {
    this.clock = settings.clock;
    this.backend = createBackend(settings, callers, {
      onHealth: (cause) => this.setOutage(cause),
      onOverrides: (version, dataWasLost) => this.overrides.copy.follow(version, dataWasLost),
      onRoundTrip: (ms) => reporter.roundTrips.next(ms),
      onIdle: () => this.becomeIdle(),
      onProblem: (message) => logger.error(message),
    });
    this.overrides = new Overrides(this.backend, callers, settings.enabled);
  }

  /** Rejects, with `Unreachable`, only for the operations that must not be put off in an outage. */
  apply(operations: readonly Operation[]): Promise<Outcome[]> {
    // Another module's start-up, or a test that never calls `init`, can get here before the store is open.
    if (!this.isReady) return this.open().then(() => this.apply(operations));
    return this.backend.store.apply(operations);
  }

  /**
   * Applies corrections, and tells the calls that wait for the same limits.
   * @param onApplied Gets the outcome of the first operation, before those calls are told.
   */
  correct(operations: readonly Operation[], onApplied?: (outcome: Outcome) => void): Promise<Outcome[]> {
    return this.apply(operations).then((outcomes) => {
      onApplied?.(outcomes[0]);
      for (const outcome of outcomes) this.onCorrection?.(outcome);
      return outcomes;
    });
  }

  /**
   * The take for a demand, under the overrides in force.
   * @param withinMs How far off its turn may be.
   */
  takeFor({ rule, id, cost, priority, ignoresOverrides }: Demand, withinMs?: number): Take {
    const ruleInForce = ignoresOverrides ? rule : this.overrides.apply(rule, id);
    const result = take(ruleInForce, id, cost, priority, withinMs, this.backend.ownerId);
    const blockMayOutlastRule = ruleInForce.expiry !== undefined && result.blockMs > 0;
    return blockMayOutlastRule ? { ...result, ...this.blocksUnder(ruleInForce) } : result;
  }

  /** The blocks that a refusal may start now. A block that begins under a temporary override ends with the override. */
  blocksUnder({ blockMs, blockSteps, expiry }: Rule): Pick<Take, 'blockMs' | 'blockSteps'> {
    const longestMs = expiry ? Math.max(1, expiry.at - this.backend.now()) : Infinity;
    return {
      blockMs: Math.min(blockMs, longestMs),
      blockSteps: blockSteps?.map((stepMs) => Math.min(stepMs, longestMs)),
    };
  }

  /**
   * Opens the store, or wakes it after an idle time. Only then are the overrides up to date, so wait for this before
   * you make an operation, unless `isReady` is set.
   */
  open(): Promise<void> {
    if (this.isIdle) this.opening = this.wake();
    this.opening ??= this.openBackend();
    return this.opening;
  }

  /** As `open`, but it also fetches the overrides that another process has changed since the last report. */
  async openUpToDate(): Promise<void> {
    await this.open();
    if (!this.isClosed) await this.fetchOverrides();
  }

  async close(): Promise<void> {
    await this.opening?.catch(() => {});
    // A call that comes after this must not open the store.
    this.opening ??= Promise.resolve();
    this.isReady = true;

    await this.reporter.stats?.close();
    await this.backend.close();
    this.isClosed = true;
    this.reporter.close();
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

  private becomeIdle(): void {
    this.isIdle = true;
    this.isReady = false;
  }

  private async wake(): Promise<void> {
    this.isIdle = false;
    await this.fetchOverrides();
    this.isReady = true;
  }

  /** If Redis is slow, we go on with the overrides that we have. The others apply as soon as they come. */
  private async fetchOverrides(): Promise<void> {
    const { copy } = this.overrides;
    const fetchNow = (): Promise<void> => this.backend.wake().then(() => copy.loading);
    // A load that is under way may have missed the latest change, and a report during it is ignored.
    const upToDate = copy.loading ? copy.loading.then(fetchNow) : fetchNow();
    await within(this.settings.timeoutMs, upToDate).catch(() => {});
  }

  private setOutage(cause: Unreachable | undefined): void {
    const before = this.outage;
    this.outage = cause;
    this.reporter.reportHealth(before, cause);
  }
}
