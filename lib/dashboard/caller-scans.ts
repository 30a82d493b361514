import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, type OnModuleDestroy } from '@nestjs/common';
import { RateLimitService } from '../index.js';
import { CallerScan } from './caller-scan.js';
import type { Callers } from './protocol.js';

/** A short scan is answered in the request that starts it. For a longer one, the page asks again. */
const LONGEST_WAIT_MS = 1000;

interface Scans {
  latest: CallerScan;
  /** The last one before it that went to the end. */
  earlier?: CallerScan;
}

/** A scan reads all of Redis. So one starts only when a page asks for its limit, and all pages share it. */
@Injectable()
export class CallerScans implements OnModuleDestroy {
  private readonly byLimit = new Map<string, Scans>();

  constructor(@Inject(RateLimitService) private readonly limiter: RateLimitService) {}

  async view(name: string): Promise<Callers> {
    const { latest, earlier } = this.startIfDue(name);
    latest.watch();
    if (latest.isRunning) await Promise.race([latest.ended, sleep(LONGEST_WAIT_MS, undefined, { ref: false })]);
    if (latest.failure) throw latest.failure.error;
    return { ranking: latest.ranking ?? earlier?.ranking, scanned: latest.isRunning ? latest.scanned : undefined };
  }

  /** An admin who has changed something should see it without waiting for the rest to end. */
  outdate(name: string): void {
    this.byLimit.get(name)?.latest.cancel();
  }

  onModuleDestroy(): void {
    for (const { latest } of this.byLimit.values()) latest.cancel();
  }

  private startIfDue(name: string): Scans {
    const known = this.byLimit.get(name);
    if (known && !known.latest.isDue) return known;
    const earlier = known?.latest.ranking ? known.latest : known?.earlier;
    const scans = { latest: new CallerScan(this.limiter.callers(name)), earlier };
    this.byLimit.set(name, scans);
    return scans;
  }
}
