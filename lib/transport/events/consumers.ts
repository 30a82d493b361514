import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { ModulesContainer } from '@nestjs/core';
import type { Decision } from '../../core/decision.js';
import { within } from '../../core/within.js';
import type { Args } from '../../guard/nest.js';
import type { Route } from '../../guard/request/route/route.js';
import type { Events, Failure } from '../../guard/request/transport.js';
import { withoutStack } from '../../guard/request/response/without-stack.js';
import type { Limiter } from '../../limiter/limiter.js';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';
import { adoptBroker, deliveryOf } from './brokers.js';
import type { RpcServer } from './delivery.js';
import { EventLog } from './event-log.js';
import { allowSkipping, skipHandler, SkippedHandler } from './shared-pattern.js';
import { dismiss } from './transport.js';

/** How long a shutdown waits for the events that it has had to let through. */
const FINISH_WITHIN_MS = 10_000;
const RETRY_MS = 1000;
/** Of the events that no broker keeps for us. */
const MAX_PAUSED = 100_000;

/** Looks after the app's microservices, so that no event or message is lost because it could not wait. */
export class Consumers implements Events {
  private readonly log = new EventLog();
  /** Wakes each event that could not join the queue, and will try again. They are in order. */
  private readonly paused = new Set<() => void>();
  private readonly wasPaused = new WeakSet<Args>();
  private cancelRetry: (() => void) | undefined;
  /** The events whose handlers a shutdown should wait for, by their arguments. */
  private readonly unfinished = new Map<Args, { finished: Promise<void>; finish(): void }>();
  private hasServers = false;
  private dropsEvents = false;
  /** How many servers are closing. */
  private closing = 0;
  private isStopped = false;

  constructor(
    private readonly limiter: Limiter,
    private readonly modules: ModulesContainer,
  ) {
    // Early releases of Nest 11 lack this: see `addEventRoute`.
    modules.getRpcTargetRegistry?.<RpcServer>().subscribe((server) => this.adopt(server));
    limiter.engine.overrides.copy.changes.subscribe(() => this.retry());
  }

  addEventRoute({ place, limits, handler }: Route): void {
    if (!this.modules.getRpcTargetRegistry) {
      throw new Error(
        `${place} has a rate limit on events, which needs @nestjs/core and @nestjs/microservices 11.1.4 or later. ` +
          'Earlier releases do not let us see the server, so events would be lost or handled twice. Please upgrade both.',
      );
    }
    if (!limits.some(({ dropsEvents }) => dropsEvents)) return;
    this.dropsEvents = true;
    allowSkipping(handler);
  }

  /** See `Events.beforeRetry`. */
  beforeRetry(args: Args, decision: Decision): Promise<void> | undefined {
    const [delivery, { queue, engine }] = [deliveryOf(args), this.limiter];
    // Without a broker that keeps the event, it would be lost at a shutdown.
    const canStay = delivery !== undefined || (!queue.closed && this.paused.size < MAX_PAUSED);
    if (!canStay) return undefined;
    if (!this.wasPaused.has(args)) this.log.count('kept', decision, queue.closed);
    this.wasPaused.add(args);
    this.cancelRetry ??= engine.clock.schedule(RETRY_MS, () => this.retry(), { background: true });
    return new Promise((resolve) => {
      const wake = (): void => (this.paused.delete(wake), stopWatching?.(), resolve());
      const stopWatching = delivery?.watch(wake);
      this.paused.add(wake);
      if (delivery?.hasEnded) wake();
    });
  }

  /** See `Events.handlesAnyway`. */
  handlesAnyway({ args, error, mayDrop }: Failure): boolean {
    // Callbacks have fallbacks, so any other error is our own, and names its cause.
    if (mayDrop || !(error instanceof RateLimitException)) return false;
    this.log.count('handled', error.decision, this.limiter.queue.closed);
    // Only at shutdown, because nothing reports the end of an event that one of the app's guards rejects.
    if (this.limiter.queue.closed && !this.unfinished.has(args)) {
      let finish!: () => void;
      this.unfinished.set(args, { finished: new Promise((resolve) => (finish = resolve)), finish });
    }
    return true;
  }

  /** See `Events.errorFor`. */
  errorFor({ args, error, mayDrop }: Failure): unknown {
    if (!mayDrop) return error;
    if (skipHandler(deliveryOf(args))) return withoutStack(() => new SkippedHandler());
    deliveryOf(args)?.settle();
    return dismiss(error as Error);
  }

  /** See `Events.afterHandler`. */
  afterHandler(args: Args): void {
    this.unfinished.get(args)?.finish();
    this.unfinished.delete(args);
  }

  /** The app is closing. */
  stop(): Promise<void> {
    this.isStopped = true;
    return this.endWaits();
  }

  private retry(): void {
    this.cancelRetry?.();
    this.cancelRetry = undefined;
    for (const wake of [...this.paused]) wake();
  }

  /** Ends every wait, while replies can still be sent. */
  private async endWaits(): Promise<void> {
    this.limiter.queue.close();
    this.retry();
    if (!this.hasServers && this.unfinished.size === 0) return;
    await nextTurnOfTheLoop();
    const handlers = [...this.unfinished.values()].map(({ finished }) => finished);
    await within(FINISH_WITHIN_MS, Promise.all(handlers)).catch(() => {});
    // Nest sends a reply some ticks after it is known.
    await nextTurnOfTheLoop();
    this.log.flush();
  }

  /** A microservice closes its connection before any lifecycle hook runs, which is too late to answer anybody. */
  private adopt(server: RpcServer): void {
    const closed = new AbortController();
    this.hasServers = true;
    adoptBroker(server, closed.signal, () => this.dropsEvents);
    const close = server.close.bind(server);
    server.close = async () => {
      this.closing++;
      try {
        await this.endWaits();
        // In this order, so that the consumer does not fetch again what we give back.
        const closing = close();
        closed.abort();
        return await closing;
      } finally {
        // A server also closes when it gives up connecting, and the rest of the app may go on.
        if (--this.closing === 0 && !this.isStopped) this.limiter.queue.reopen();
      }
    };
  }
}
