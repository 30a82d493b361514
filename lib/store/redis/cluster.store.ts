import calculateSlot from 'cluster-key-slot';
import type { Cluster } from 'ioredis';
import { type Id, idText } from '../../core/id.js';
import { adjust, needsLog, type Operation, type Outcome } from '../../core/operation.js';
import { type OnFailure, rethrow } from '../remote-store.js';
import { SplitStore } from '../split.store.js';
import { Misconfigured, Unreachable } from '../store.js';
import { ASKING } from './batcher.js';
import type { RedisContext } from './context.js';
import { RedisNode } from './node.js';
import { testWrite } from './probe.js';
import { RedisStore } from './redis.store.js';
import type { ScriptCall } from './script-call.js';
import { Topology } from './topology.js';

const REDIRECT = /^(?:TRYAGAIN|(MOVED|ASK) (\d{1,5}) (\S+))/;
const MAX_REDIRECTS = 16;
/** Enough to find a tag for a master that has only a few slots. */
const TAGS_TO_TRY = 20_000;
const NO_NODE = new Unreachable('no Cluster node serves this key');

/** A Redis Cluster. Each master has a node of its own, so that each fails alone. A list has one slot. */
export class ClusterStore extends RedisStore {
  private readonly topology: Topology;
  private readonly nodes = new Map<string, RedisNode>();
  private running = false;
  private last = { caller: '', slot: 0 };

  constructor(template: Cluster, context: RedisContext) {
    super(context);
    // A frozen master fails an attempt only every two seconds, and it may be replaced at any time between.
    const isMasterDown = (): boolean => [...this.nodes.values()].some(({ outage }) => outage);
    this.topology = new Topology(template, context.settings, () => this.followTopology(), isMasterDown);
  }

  groupOf(id: Id): number {
    // One decision asks several times, and only the caller is hashed.
    if (id.caller !== this.last.caller) {
      this.last = { caller: id.caller, slot: calculateSlot(this.context.settings.prefix + idText(id)) };
    }
    return this.last.slot;
  }

  reaches(id: Id): boolean {
    const owner = this.ownerOf(id);
    return this.running && owner !== undefined && this.nodes.get(owner)?.outage === undefined;
  }

  apply(operations: readonly Operation[], onFailure: OnFailure): Promise<Outcome[]> {
    const slot = this.groupOf(operations[0].id);
    return this.send(operations, this.topology.ownerOf(slot), slot, 0, onFailure);
  }

  request(call: ScriptCall): Promise<Buffer> {
    const owner = this.ownerOf(call.keys[0]);
    return owner === undefined ? Promise.reject(NO_NODE) : this.nodeAt(owner).request(call);
  }

  async open(): Promise<void> {
    await this.topology.open();
    await Promise.all([...this.topology.masters()].map((address) => this.addNode(address).open()));
    this.running = true;
    this.followTopology();
  }

  async close(): Promise<void> {
    this.running = false;
    this.topology.close();
    await Promise.all([...this.nodes.values()].map((node) => node.close()));
  }

  private ownerOf(id: Id): string | undefined {
    return this.topology.ownerOf(this.groupOf(id));
  }

  private send(
    operations: readonly Operation[],
    address: string | undefined,
    group: unknown,
    hops: number,
    onFailure: OnFailure,
  ): Promise<Outcome[]> {
    if (!this.running || address === undefined || hops > MAX_REDIRECTS) return onFailure(NO_NODE);
    return this.nodeAt(address).apply(operations, group, (failure) => {
      const redirect = REDIRECT.exec(failure.message);
      if (!redirect) return onFailure(failure);
      const [, kind, slot, announced] = redirect;
      if (kind === undefined) return this.sendKeyByKey(operations, hops + 1).catch(onFailure);
      // A node that knows no name for its peer gives the port alone.
      const host = announced.startsWith(':') ? address.slice(0, address.lastIndexOf(':')) : '';
      const target = this.topology.translate(host + announced);
      if (kind === 'MOVED') this.topology.moved(Number(slot), target);
      return this.send(operations, target, kind === 'ASK' ? ASKING : operations, hops + 1, onFailure);
    });
  }

  /** While a slot migrates, its keys are on two nodes. Only a call with one key is sure to be served. */
  private sendKeyByKey(operations: readonly Operation[], hops: number): Promise<Outcome[]> {
    const [owner, now] = [this.ownerOf(operations[0].id), this.context.settings.clock.now() + this.clockOffset];
    const apply = (part: readonly Operation[]): Promise<Outcome[]> =>
      this.send(
        part.map((operation) => withOneKey(operation, now)),
        owner,
        part,
        hops,
        rethrow,
      );
    return new SplitStore({ apply }, idText).apply(operations).catch((failure: Unreachable) => {
      throw operations.length === 1 ? failure : new Unreachable(failure.message, Promise.resolve('unknown'));
    });
  }

  private nodeAt(address: string): RedisNode {
    let node = this.nodes.get(address);
    if (!node) void (node = this.addNode(address)).connect();
    return node;
  }

  private addNode(address: string): RedisNode {
    const node = new RedisNode(this.context, {
      options: () => this.topology.optionsFor(address),
      probe: async (connection) => {
        const tag = this.tagOf(address);
        if (tag !== undefined) await testWrite(connection, tag);
      },
      tag: () => this.tagOf(address),
      serves: (id) => this.ownerOf(id) === address,
      handles: (error) => {
        const isRedirect = REDIRECT.test(error.message);
        if (error.message.startsWith('MOVED')) this.topology.refresh();
        return isRedirect;
      },
      onChange: () => {
        // A master that is down may have been replaced.
        if (node.outage) this.topology.refresh();
        this.reportHealth();
      },
    });
    this.nodes.set(address, node);
    return node;
  }

  /** Every process finds the same one. */
  private tagOf(address: string): string | undefined {
    for (let tag = 0; tag < TAGS_TO_TRY; tag++)
      if (this.ownerOf({ caller: String(tag), limit: '' }) === address) return String(tag);
    return undefined;
  }

  private followTopology(): void {
    if (!this.running) return;
    for (const address of this.topology.masters()) this.nodeAt(address);
    this.reportHealth();
  }

  private reportHealth(): void {
    if (!this.running) return;
    const masters = this.topology.masters();
    let cause = masters.size === 0 ? new Unreachable(this.topology.problem) : undefined;
    for (const [address, node] of this.nodes) {
      if (!node.outage) continue;
      if (masters.has(address)) {
        if (!(cause instanceof Misconfigured)) cause = node.outage;
      } else {
        this.nodes.delete(address);
        void node.close();
      }
    }
    // A master that is new to us has yet to show that it works.
    if (cause || ![...this.nodes.values()].some((node) => node.isConnecting)) this.context.listener.onHealth(cause);
  }
}

/**
 * The operation without its related key. With no claims, processes do not take turns. With no history, a block takes
 * the first step. With no log, a refund gives back only what cannot have drained at all.
 */
function withOneKey(operation: Operation, now: number): Operation {
  if (operation.type === 'take') return { ...operation, blockSteps: undefined, claim: undefined };
  if (operation.type === 'peek') return { ...operation, claim: undefined };
  if (operation.type === 'reset') return { ...operation, clearsHistory: false };
  if (operation.type === 'repay') return { ...operation, history: undefined };
  if (!needsLog(operation)) return operation;
  const { rule, id, tokens, charge } = operation;
  return adjust(rule, id, Math.max(tokens, -rule.remainderOf(charge.tokens, charge.state.at, now)));
}
