import type { RedisOptions } from 'ioredis';
import { type Id, idText } from '../../core/id.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { OnFailure } from '../remote-store.js';
import type { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import { RedisNode } from './node.js';
import { findKeysPerCall, type KeysPerCall } from './probe.js';
import { RedisStore } from './redis.store.js';
import { MAIN_HASH_TAG } from './registry.js';
import type { ScriptCall } from './script-call.js';
import { Sentinels } from './sentinels.js';

const ONLY_GROUP = 0;

/** Redis behind one address: a server, a proxy, or a master that Sentinels name. */
export class SingleStore extends RedisStore {
  private readonly node: RedisNode;
  private readonly sentinels: Sentinels | undefined;
  private keysPerCall: KeysPerCall = 'any keys';

  constructor(options: RedisOptions, context: RedisContext) {
    super(context);
    if (options.sentinels) this.sentinels = new Sentinels(options, context.handshakeMs, () => this.node.reconnect());
    this.node = new RedisNode(context, {
      options: () => this.sentinels?.findMasterOptions() ?? options,
      probe: (connection) => this.probe(connection),
      hashTag: () => MAIN_HASH_TAG,
      serves: () => true,
      tryToHandle: () => false,
      onChange: () => context.listener.onHealth(this.node.outage),
    });
  }

  reaches(): boolean {
    return this.node.outage === undefined;
  }

  groupOf(id: Id): unknown {
    if (this.keysPerCall === 'any keys') return ONLY_GROUP;
    // The caller is the hash tag of a key.
    if (this.keysPerCall === 'one hash tag') return id.caller;
    return idText(id);
  }

  apply(operations: readonly Operation[], onFailure: OnFailure): Promise<Outcome[]> {
    return this.node.apply(operations, this.groupOf(operations[0].id), onFailure);
  }

  request(call: ScriptCall): Promise<Buffer> {
    return this.node.request(call);
  }

  hashTagsToScan(): string[] {
    if (this.keysPerCall === 'any keys') return [MAIN_HASH_TAG];
    throw new Error(
      'This address of Redis has several shards behind it, and we can scan only one. So we cannot find all the ' +
        'callers of a limit. Connect to one server, or give an ioredis Cluster client as "redis".',
    );
  }

  open(): Promise<void> {
    this.sentinels?.open();
    return this.node.open();
  }

  close(): Promise<void> {
    this.sentinels?.close();
    return this.node.close();
  }

  private async probe(connection: Connection): Promise<void> {
    const keysPerCall = await findKeysPerCall(connection);
    if (keysPerCall !== this.keysPerCall) this.node.abandon('the kind of Redis server has changed');
    this.keysPerCall = keysPerCall;
  }
}
