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
import { parseRedirect } from './redirect.js';
import type { ScriptCall } from './script-call.js';
import { Topology } from './topology.js';

const NOT_REDIRECTED = 0;
const MAX_REDIRECTS = 16;
/** This many are enough to find a hash tag for a master that has only a few slots. */
const HASH_TAGS_TO_TRY = 20_000;
const NO_NODE = new Unreachable('no Cluster node serves this key');

/**
 * A Redis Cluster. Each master has a node of its own, so that each fails alone. All the keys of a list are in one slot,
 * because a `SplitStore` above has seen to that. In this file a slot is a hash slot, not one of a concurrency limit.
 */
export class ClusterStore extends RedisStore {
  private readonly topology: Topology;
  /** By address. */
  private readonly nodes = new Map<string, RedisNode>();
  private isRunning = false;
  /** One decision asks for its slot several times, so we keep the last answer. */
  private lastHashed = { caller: '', slot: 0 };

  constructor(template: Cluster, context: RedisContext) {
    super(context);
    // A frozen master fails an attempt only every two seconds, and it may be replaced at any time between.
    const isMasterDown = (): boolean => [...this.nodes.values()].some(({ outage }) => outage);
    this.topology = new Topology(template, context.settings, {
      onChange: () => this.followTopology(),
      isInDoubt: isMasterDown,
    });
  }

  groupOf(id: Id): number {
    // The caller is the hash tag of a key, so the slot depends on nothing else in the id.
    if (id.caller !== this.lastHashed.caller) {
      const slot = calculateSlot(this.context.settings.prefix + idText(id));
      this.lastHashed = { caller: id.caller, slot };
    }
    return this.lastHashed.slot;
  }

  reaches(id: Id): boolean {
    const owner = this.ownerOf(id);
    return this.isRunning && owner !== undefined && this.nodes.get(owner)?.outage === undefined;
  }

  apply(operations: readonly Operation[], onFailure: OnFailure): Promise<Outcome[]> {
    const slot = this.groupOf(operations[0].id);
    const address = this.topology.ownerOf(slot);
    return this.send(operations, address, slot, NOT_REDIRECTED, onFailure);
  }

  async request(call: ScriptCall, followsMove: boolean): Promise<Buffer> {
    const owner = this.ownerOf(call.keys[0]);
    if (owner === undefined) throw NO_NODE;
    try {
      return await this.ensureNode(owner).request(call);
    } catch (error) {
      const redirect = parseRedirect((error as Error).message, owner);
      if (redirect?.type !== 'MOVED') throw error;
      this.topology.noteMove(redirect.slot, this.topology.addressToDial(redirect.address));
      if (!followsMove) throw error;
      return this.request(call, false);
    }
  }

  hashTagsToScan(): string[] {
    const hashTags = [...this.topology.masters()].flatMap((address) => this.hashTagOf(address) ?? []);
    if (hashTags.length === 0) throw NO_NODE;
    return hashTags;
  }

  async open(): Promise<void> {
    await this.topology.open();
    const masters = [...this.topology.masters()];
    await Promise.all(masters.map((address) => this.addNode(address).open()));
    this.isRunning = true;
    this.followTopology();
  }

  async close(): Promise<void> {
    this.isRunning = false;
    this.topology.close();
    await Promise.all([...this.nodes.values()].map((node) => node.close()));
  }

  private ownerOf(id: Id): string | undefined {
    return this.topology.ownerOf(this.groupOf(id));
  }

  /** Sends a list to one address, and follows the redirects. A list that was redirected has changed nothing. */
  private send(
    operations: readonly Operation[],
    address: string | undefined,
    group: unknown,
    redirects: number,
    onFailure: OnFailure,
  ): Promise<Outcome[]> {
    if (!this.isRunning || address === undefined || redirects > MAX_REDIRECTS) return onFailure(NO_NODE);

    return this.ensureNode(address).apply(operations, group, (failure) => {
      const redirect = parseRedirect(failure.message, address);
      if (!redirect) return onFailure(failure);
      if (redirect.type === 'TRYAGAIN') return this.sendKeyByKey(operations, redirects + 1).catch(onFailure);

      const target = this.topology.addressToDial(redirect.address);
      if (redirect.type === 'ASK') return this.send(operations, target, ASKING, redirects + 1, onFailure);

      this.topology.noteMove(redirect.slot, target);
      // No other list has this one as its group, so it goes in a call of its own.
      const ownGroup = operations;
      return this.send(operations, target, ownGroup, redirects + 1, onFailure);
    });
  }

  /** While a slot migrates, its keys are on two nodes. Only a call with one key is sure to be served. */
  private sendKeyByKey(operations: readonly Operation[], redirects: number): Promise<Outcome[]> {
    const owner = this.ownerOf(operations[0].id);
    const redisTime = this.now();
    const sendPart = (part: readonly Operation[]): Promise<Outcome[]> => {
      const withOneKey = part.map((operation) => withoutRelatedKey(operation, redisTime));
      const ownGroup = part;
      return this.send(withOneKey, owner, ownGroup, redirects, rethrow);
    };

    const splitByKey = new SplitStore({ apply: sendPart }, idText);
    return splitByKey.apply(operations).catch((failure: Unreachable) => {
      if (operations.length === 1) throw failure;
      // The failure is about one part, and Redis may have applied the others.
      throw new Unreachable(failure.message, Promise.resolve('unknown'));
    });
  }

  /** Gives the node of an address. If there is none yet, it makes one, which starts to connect. */
  private ensureNode(address: string): RedisNode {
    const known = this.nodes.get(address);
    if (known) return known;
    const node = this.addNode(address);
    void node.connect();
    return node;
  }

  private addNode(address: string): RedisNode {
    const node = new RedisNode(this.context, {
      options: () => this.topology.optionsFor(address),
      probe: async (connection) => {
        const hashTag = this.hashTagOf(address);
        if (hashTag !== undefined) await testWrite(connection, hashTag);
      },
      hashTag: () => this.hashTagOf(address),
      serves: (id) => this.ownerOf(id) === address,
      tryToHandle: (error) => {
        if (error.message.startsWith('MOVED')) this.topology.refresh();
        return parseRedirect(error.message, address) !== undefined;
      },
      onChange: () => {
        // A master that is down may have been replaced.
        if (node.outage) this.topology.refresh();
        this.updateHealth();
      },
    });
    this.nodes.set(address, node);
    return node;
  }

  /** The lowest number that this master serves as a hash tag. Every process finds the same one. */
  private hashTagOf(address: string): string | undefined {
    for (let i = 0; i < HASH_TAGS_TO_TRY; i++) {
      const hashTag = String(i);
      if (this.ownerOf({ caller: hashTag, limit: '' }) === address) return hashTag;
    }
    return undefined;
  }

  private followTopology(): void {
    if (!this.isRunning) return;
    for (const address of this.topology.masters()) this.ensureNode(address);
    this.updateHealth();
  }

  private updateHealth(): void {
    if (!this.isRunning) return;
    const masters = this.topology.masters();
    this.closeFormerMasters(masters);

    const nodes = [...this.nodes.values()];
    const cause = masters.size === 0 ? new Unreachable(this.topology.problem) : outageToReport(nodes);
    // A master that is new to us has yet to show that it works, so we cannot say that all is up.
    const isUndecided = !cause && nodes.some((node) => node.isConnecting);
    if (!isUndecided) this.context.listener.onHealth(cause);
  }

  /** A node that is down and serves no slot is no longer needed. */
  private closeFormerMasters(masters: Set<string>): void {
    for (const [address, node] of this.nodes) {
      if (!node.outage || masters.has(address)) continue;
      this.nodes.delete(address);
      void node.close();
    }
  }
}

/** A wrong setting matters more than any other cause, because it will not go away by itself. */
function outageToReport(nodes: readonly RedisNode[]): Unreachable | undefined {
  const outages = nodes.map((node) => node.outage).filter((outage) => outage !== undefined);
  return outages.find((outage) => outage instanceof Misconfigured) ?? outages.at(-1);
}

/**
 * The operation without its related key. With no claims, processes do not take turns. With no history, a block takes
 * the first step. With no log, a refund gives back only what cannot have drained at all.
 */
function withoutRelatedKey(operation: Operation, now: number): Operation {
  if (operation.type === 'take') return { ...operation, blockSteps: undefined, claim: undefined };
  if (operation.type === 'peek') return { ...operation, claim: undefined };
  if (operation.type === 'reset') return { ...operation, clearsHistory: false };
  if (operation.type === 'repay') return { ...operation, history: undefined };
  if (!needsLog(operation)) return operation;

  const { rule, id, tokens, charge } = operation;
  const undrained = rule.remainderOf(charge.tokens, charge.state.at, now);
  return adjust(rule, id, Math.max(tokens, -undrained));
}
