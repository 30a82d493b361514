import { randomUUID } from 'node:crypto';
import type { RedisOptions } from 'ioredis';
import type { Charge } from '../../bucket/charge.js';
import type { Done, HealthListener, RemoteStore } from '../store.js';
import { Link, type RedisSettings } from './link.js';

/** Buckets on one Redis server, named directly or found through Sentinel. */
export class RedisStore implements RemoteStore {
  onHealth: HealthListener = () => {};
  private readonly link: Link;

  constructor(options: RedisOptions, settings: RedisSettings) {
    this.link = new Link(options, settings, {
      // Two slots, so that a Cluster node given as a single server is found out at boot.
      probeIds: () => ['{a}', '{b}'].map((tag) => tag + randomUUID()),
      handles: () => false,
      onChange: () => this.onHealth(this.link.outage),
    });
  }

  reaches(): boolean {
    return this.link.outage === undefined;
  }

  apply(charges: readonly Charge[], done: Done): void {
    this.link.apply(charges, 0, done);
  }

  open(): Promise<void> {
    return this.link.open();
  }

  close(): Promise<void> {
    return this.link.close();
  }
}
