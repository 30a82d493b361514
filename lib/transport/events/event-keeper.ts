import type { Decision } from '../../core/decision.js';
import { within } from '../../core/within.js';
import type { Args } from '../../guard/nest.js';
import { withoutStack } from '../../guard/request/response/without-stack.js';
import type { Events, Failure } from '../../guard/request/transport.js';
import type { Limiter } from '../../limiter/limiter.js';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';
import { Deferred } from '../deferred.js';
import { deliveryOf } from './brokers.js';
import type { Delivery } from './delivery.js';
import { EventLog } from './event-log.js';
import { SkippedHandler, trySkipHandler } from './shared-pattern.js';
import { dismiss } from './transport.js';

/** How long a shutdown waits for the events that it has had to let through. */
const FINISH_WITHIN_MS = 10_000;
const RETRY_MS = 1000;
/** This bound is only for the events that no broker keeps for us. */
const MAX_PAUSED = 100_000;

/**
 * Makes sure that no event is lost because it could not wait in the queue. Such an event is paused, and tries again.
 * If even that is not possible, its handler runs at once. Only a limit with `whenLimited: 'drop'` drops an event.
 */
export class EventKeeper implements Events {
  readonly log = new EventLog();
  /** For each paused event, the function that wakes it. They are in the order of their arrival. */
  private readonly paused = new Set<() => void>();
  /** The events that the log has counted as paused. Each counts once, however often it tries again. */
  private readonly logged = new WeakSet<Args>();
  private cancelRetry: (() => void) | undefined;
  /** The handlers that a shutdown should wait for, by their arguments. */
  private readonly unfinished = new Map<Args, Deferred>();

  constructor(private readonly limiter: Limiter) {
    // A new override may have made room.
    limiter.engine.overrides.copy.changes.subscribe(() => this.wakeAll());
  }

  get hasUnfinishedHandlers(): boolean {
    return this.unfinished.size > 0;
  }

  beforeRetry(args: Args, decision: Decision): Promise<void> | undefined {
    const delivery = deliveryOf(args);
    const isClosing = this.limiter.queue.closed;
    // Without a broker that keeps the event, a pause would lose it at a shutdown.
    const canPause = delivery !== undefined || (!isClosing && this.paused.size < MAX_PAUSED);
    if (!canPause) return undefined;

    if (!this.logged.has(args)) this.log.count('kept', decision, isClosing);
    this.logged.add(args);
    return this.pause(delivery);
  }

  handlesAnyway({ args, error, mayDrop }: Failure): boolean {
    // An event's callbacks have fallbacks. So an error that is no refusal is our own, and names its cause.
    if (mayDrop || !(error instanceof RateLimitException)) return false;

    const isClosing = this.limiter.queue.closed;
    this.log.count('handled', error.decision, isClosing);
    // We follow handlers only at a shutdown, because nothing reports the end of an event that an app's guard rejects.
    if (isClosing && !this.unfinished.has(args)) this.unfinished.set(args, new Deferred());
    return true;
  }

  errorFor({ args, error, mayDrop }: Failure): unknown {
    if (!mayDrop) return error;

    const delivery = deliveryOf(args);
    if (trySkipHandler(delivery)) return withoutStack(() => new SkippedHandler());
    delivery?.acknowledge();
    return dismiss(error as Error);
  }

  afterHandler(args: Args): void {
    this.unfinished.get(args)?.resolve();
    this.unfinished.delete(args);
  }

  /** Lets all the paused events try again. */
  wakeAll(): void {
    this.cancelRetry?.();
    this.cancelRetry = undefined;
    for (const wake of [...this.paused]) wake();
  }

  /** Waits a while for the events that were let through at a shutdown. */
  async waitForHandlers(): Promise<void> {
    const handlers = [...this.unfinished.values()].map(({ promise }) => promise);
    await within(FINISH_WITHIN_MS, Promise.all(handlers)).catch(() => {});
  }

  /** Resolves when it is time to try again, or when the delivery has ended. */
  private pause(delivery: Delivery | undefined): Promise<void> {
    this.cancelRetry ??= this.limiter.engine.clock.schedule(RETRY_MS, () => this.wakeAll(), { background: true });
    return new Promise((resolve) => {
      const wake = (): void => {
        this.paused.delete(wake);
        stopKeepingAlive?.();
        resolve();
      };
      const stopKeepingAlive = delivery?.keepAlive(wake);
      this.paused.add(wake);
      if (delivery?.hasEnded) wake();
    });
  }
}
