import { randomUUID } from 'node:crypto';
import calculateSlot from 'cluster-key-slot';
import type { Cluster } from 'ioredis';
import type { Charge } from '../../bucket/charge.js';
import { applyInParts } from '../split.store.js';
import { type Done, type HealthListener, Misconfigured, type RemoteStore, Unreachable } from '../store.js';
import type { Lane } from './batcher.js';
import { Link, type RedisSettings } from './link.js';
import { Topology } from './topology.js';

const REDIRECT = /^(?:TRYAGAIN|(MOVED|ASK) (\d+) (\S+))/;
const MAX_REDIRECTS = 16;
const SLOTS = 16384;

/** Buckets on a Redis Cluster, with a link to each master, so that each fails alone. A list has one slot. */
export class ClusterStore implements RemoteStore {
  onHealth: HealthListener = () => {};
  private readonly topology: Topology;
  private readonly links = new Map<string, Link>();
  private running = false;

  constructor(
    template: Cluster,
    private readonly settings: RedisSettings,
  ) {
    this.topology = new Topology(template, settings.timeoutMs, () => this.followTopology());
  }

  readonly slotOf = (id: string): number => calculateSlot(this.settings.prefix + id);

  reaches(id: string): boolean {
    const owner = this.topology.ownerOf(this.slotOf(id));
    return this.running && owner !== undefined && this.links.get(owner)?.outage === undefined;
  }

  apply(charges: readonly Charge[], done: Done): void {
    const slot = this.slotOf(charges[0].id);
    this.send(charges, this.topology.ownerOf(slot), slot, 0, done);
  }

  async open(): Promise<void> {
    await this.topology.open();
    await Promise.all([...this.topology.masters()].map((address) => this.addLink(address).open()));
    this.running = true;
    this.followTopology();
  }

  async close(): Promise<void> {
    this.running = false;
    this.topology.close();
    await Promise.all([...this.links.values()].map((link) => link.close()));
  }

  private send(charges: readonly Charge[], address: string | undefined, lane: Lane, hops: number, done: Done): void {
    if (!this.running || address === undefined || hops > MAX_REDIRECTS) {
      return done(new Unreachable('no Cluster node serves this key'));
    }
    this.linkTo(address).apply(charges, lane, (result) => {
      const redirect = Array.isArray(result) ? null : REDIRECT.exec(result.message);
      if (!redirect) return done(result);
      const [, kind, slot, announced] = redirect;
      if (kind === undefined) return this.sendKeyByKey(charges, hops + 1, done);
      // A node that knows no name for its peer gives the port alone.
      const host = announced.startsWith(':') ? address.slice(0, address.lastIndexOf(':')) : '';
      const target = this.topology.translate(host + announced);
      if (kind === 'MOVED') this.topology.moved(Number(slot), target);
      this.send(charges, target, kind === 'ASK' ? 'asking' : 'alone', hops + 1, done);
    });
  }

  /** While a slot migrates, its keys are on two nodes, and only a call with one key is sure to be served. */
  private sendKeyByKey(charges: readonly Charge[], hops: number, done: Done): void {
    const owner = this.topology.ownerOf(this.slotOf(charges[0].id));
    const apply = (part: readonly Charge[], partDone: Done): void => this.send(part, owner, 'alone', hops, partDone);
    applyInParts({ apply }, charges, (id) => id).then(done, (error: Error) =>
      done(new Unreachable(error.message, true)),
    );
  }

  private linkTo(address: string): Link {
    let link = this.links.get(address);
    if (!link) (link = this.addLink(address)).connect();
    return link;
  }

  private addLink(address: string): Link {
    const link = new Link(this.topology.optionsFor(address), this.settings, {
      probeIds: () => this.probeIds(address),
      handles: (error) => REDIRECT.test(error.message),
      onChange: () => this.reportHealth(),
    });
    this.links.set(address, link);
    return link;
  }

  private probeIds(address: string): string[] {
    // A master that stays down may have been replaced.
    if (this.links.get(address)?.outage) this.topology.refresh();
    const unique = randomUUID();
    for (let i = 0; i < SLOTS; i++) {
      const id = `{${i}${unique}}`;
      if (this.topology.ownerOf(this.slotOf(id)) === address) return [id];
    }
    return [];
  }

  private followTopology(): void {
    if (!this.running) return;
    for (const address of this.topology.masters()) this.linkTo(address);
    this.reportHealth();
  }

  private reportHealth(): void {
    if (!this.running) return;
    const masters = this.topology.masters();
    let cause = masters.size === 0 ? new Unreachable(this.topology.problem) : undefined;
    for (const [address, link] of this.links) {
      if (!link.outage) continue;
      if (masters.has(address)) {
        if (!(cause instanceof Misconfigured)) cause = link.outage;
      } else {
        this.links.delete(address);
        void link.close();
      }
    }
    // A master that is new to us has yet to show that it works.
    if (cause || ![...this.links.values()].some((link) => link.connecting)) this.onHealth(cause);
  }
}
