import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import type { ModulesContainer } from '@nestjs/core';
import { within } from '../../core/within.js';
import type { Args } from '../../guard/nest.js';
import type { Failure } from '../../guard/request/transport.js';
import type { Limiter } from '../../limiter/limiter.js';
import { logger } from '../../limiter/logger.js';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';
import { deliveryOf, type RpcServer } from './delivery.js';
import { dismiss } from './transport.js';

/** How long a shutdown waits for the events that it has had to let through. */
const FINISH_WITHIN_MS = 10_000;
/** The broker delivers an event again at once, so to give it back without a pause would be a busy loop. */
const REQUEUE_AFTER_MS = 1000;
const LOG_EVERY_MS = 1000;

/** Looks after the app's microservices, so that no event or message is lost because it could not wait. */
export class Consumers {
  private readonly servers: RpcServer[] = [];
  /** The events whose handlers a shutdown should wait for, by their arguments. */
  private readonly unfinished = new Map<Args, { finished: Promise<void>; finish(): void }>();
  /** Since the last log, by cause. */
  private readonly counts = new Map<string, { handled: number; returned: number; example: string }>();
  /** How many servers are closing. */
  private closing = 0;
  private isStopped = false;
  private logTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly limiter: Limiter,
    modules: ModulesContainer,
  ) {
    // Early releases of Nest 11 lack this. There, RabbitMQ events fail loudly when they cannot wait.
    modules.getRpcTargetRegistry?.<RpcServer>().subscribe((server) => this.adopt(server));
  }

  /** See `Transport.handlesAnyway`. */
  handlesAnyway(failure: Failure): boolean {
    const { args, error } = failure;
    if (this.drops(failure)) {
      // So that the consumer goes on.
      deliveryOf(args, this.servers)?.takeOver().acknowledge();
      dismiss(error as Error);
      return false;
    }
    this.giveBackOrHandle(args, error);
    // Only at shutdown, because nothing reports the end of an event that one of the app's guards rejects.
    if (this.limiter.queue.closed && !this.unfinished.has(args)) {
      let finish!: () => void;
      this.unfinished.set(args, { finished: new Promise((resolve) => (finish = resolve)), finish });
    }
    return true;
  }

  /** The function to call when the handler of this event has finished. */
  onFinishOf(args: Args): () => void {
    return () => {
      this.unfinished.get(args)?.finish();
      this.unfinished.delete(args);
    };
  }

  /** An event that only could not wait, as at shutdown, was within its limit. So it is never dropped. */
  private drops({ error, mayDrop }: Failure): boolean {
    if (!mayDrop) return false;
    const { reason, degraded } = (error as RateLimitException).decision;
    return reason !== 'unavailable' || (degraded && this.limiter.settings.onOutage === 'deny');
  }

  /** For an event that cannot wait. It throws if the broker takes it back. Otherwise the handler must run now. */
  private giveBackOrHandle(args: Args, error: unknown): void {
    // An event whose callbacks fail would fail again each time that it came back.
    const delivery = error instanceof RateLimitException ? deliveryOf(args, this.servers) : undefined;
    // So would one that is too large, and it would stall the queue. Another consumer gets one chance to take it.
    const goesBack = delivery && !(delivery.isRepeat && isTooLarge(error as RateLimitException));
    this.count(goesBack ? 'returned' : 'handled', error);
    if (!goesBack) return;
    const { requeue } = delivery.takeOver();
    // A broker takes back what is not acknowledged when the channel closes.
    setTimeout(() => this.isStopped || requeue(), REQUEUE_AFTER_MS).unref();
    throw dismiss(error as RateLimitException);
  }

  /** The app is closing. */
  stop(): Promise<void> {
    this.isStopped = true;
    return this.endWaits();
  }

  /** Ends every wait, while replies can still be sent. */
  private async endWaits(): Promise<void> {
    this.limiter.queue.close();
    if (this.servers.length === 0 && this.unfinished.size === 0) return;
    await nextTurnOfTheLoop();
    await within(FINISH_WITHIN_MS, Promise.all([...this.unfinished.values()].map(({ finished }) => finished))).catch(
      () => {},
    );
    // Nest sends a reply some ticks after it is known.
    await nextTurnOfTheLoop();
    this.log();
  }

  /** A microservice closes its connection before any lifecycle hook runs, which is too late to answer anybody. */
  private adopt(server: RpcServer): void {
    this.servers.push(server);
    const close = server.close.bind(server);
    server.close = async () => {
      this.closing++;
      try {
        await this.endWaits();
        return await close();
      } finally {
        // A server also closes when it gives up connecting, and the rest of the app may go on.
        if (--this.closing === 0 && !this.isStopped) this.limiter.queue.reopen();
      }
    };
  }

  private count(outcome: 'handled' | 'returned', error: unknown): void {
    const cause = causeOf(error, this.limiter.queue.closed);
    const counts = this.counts.get(cause) ?? { handled: 0, returned: 0, example: exampleOf(error) };
    counts[outcome]++;
    this.counts.set(cause, counts);
    this.logTimer ??= setTimeout(() => this.log(), LOG_EVERY_MS).unref();
  }

  private log(): void {
    clearTimeout(this.logTimer);
    this.logTimer = undefined;
    for (const [cause, { handled, returned, example }] of this.counts) {
      logger.warn(
        `${handled + returned} events could not wait for their rate limit, because ${cause}${example}. ` +
          `${handled} were handled at once, and ${returned} went back to the broker.`,
      );
    }
    this.counts.clear();
  }
}

/** A capacity of 0 is different: it is a pause that somebody will lift. */
function isTooLarge({ decision }: RateLimitException): boolean {
  return decision.reason === 'too-costly' && decision.capacity > 0;
}

function causeOf(error: unknown, isClosing: boolean): string {
  if (!(error instanceof RateLimitException)) return 'a callback failed';
  if (error.decision.reason === 'too-costly') return `their cost can never fit "${error.decision.name}"`;
  return isClosing ? 'the app is closing' : 'too many are waiting';
}

/** It is not part of the cause, because a message can be different for every event. */
function exampleOf(error: unknown): string {
  return error instanceof RateLimitException ? '' : ` (${(error as Error)?.message})`;
}
