import { Subject } from 'rxjs';
import type { Outcome } from './bucket/arithmetic.js';
import { asksAdmission, type Charge } from './bucket/charge.js';
import { toVerdict } from './bucket/decision.js';
import { BucketIds } from './bucket/key.js';
import { logger, type RateLimitEvent } from './rate-limit.events.js';
import type { ModuleSettings } from './rate-limit.options.js';
import { createStore } from './store/create-store.js';
import { ask, Misconfigured, type Read, type Store } from './store/store.js';
import { WaitingRoom } from './waiting-room.js';

const MEANWHILE = {
  local: 'Each process limits by itself',
  allow: 'Every request is let through',
  deny: 'Limited requests get 503',
};

/** What the service and the guard share: the store, its life and health, and the room where turns are awaited. */
export class Limiter {
  /** Why Redis is out of reach, while it is. */
  outage: Error | undefined;
  readonly events = new Subject<RateLimitEvent>();
  readonly ids: BucketIds;
  readonly room: WaitingRoom;
  private readonly store: Store;
  private opening: Promise<void> | undefined;
  private ready = false;

  constructor(private readonly settings: ModuleSettings) {
    this.ids = new BucketIds(settings.ipv6Subnet);
    this.room = new WaitingRoom(settings.clock);
    this.store = createStore(settings, (cause) => this.reportHealth(cause));
  }

  apply<T = Outcome[]>(charges: readonly Charge[], read?: Read<T>): Promise<T> {
    // Another module's start-up, or a test that never calls `init`, can get here first.
    if (!this.ready) return this.open().then(() => this.apply(charges, read));
    // Through a promise, so that subscribers run in the async context of the request.
    if (this.events.observed && asksAdmission(charges[0])) return ask(this.store, charges).then(this.report).then(read);
    return ask(this.store, charges, read);
  }

  open(): Promise<void> {
    return (this.opening ??= this.openStore());
  }

  async close(): Promise<void> {
    await this.opening?.catch(() => {});
    this.opening ??= Promise.resolve();
    this.ready = true;
    await this.store.close();
    this.events.complete();
  }

  private async openStore(): Promise<void> {
    if (!this.settings.redis) logger.log('No "redis" option: buckets are in memory, and each process has its own.');
    try {
      await this.store.open();
      this.ready = true;
    } catch (error) {
      await this.store.close();
      throw error;
    }
  }

  private readonly report = (outcomes: Outcome[]): Outcome[] => {
    for (const outcome of outcomes) {
      this.events.next({ type: 'decision', ...toVerdict(outcome), dryRun: outcome.charge.rule.dryRun });
    }
    return outcomes;
  };

  private reportHealth(cause: Error | undefined): void {
    const before = this.outage;
    this.outage = cause;
    if (cause && !before) {
      logger.warn(`Redis is out of reach (${cause.message}). ${MEANWHILE[this.settings.onOutage]} until it is back.`);
      this.events.next({ type: 'outage', cause: cause.message });
    } else if (before && !cause) {
      logger.log('Redis is back, and decides again.');
      this.events.next({ type: 'recovery' });
    } else if (cause instanceof Misconfigured && !(before instanceof Misconfigured)) {
      logger.error(`Redis answers again, but turns us away (${cause.message}). Waiting will not mend that.`);
    }
  }
}
