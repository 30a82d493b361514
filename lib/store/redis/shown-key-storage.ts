import { type Clock, systemClock } from '../../core/clock.js';
import { groupBy } from '../../core/group-by.js';
import type { Id } from '../../core/id.js';
import { callWithJson } from './json-call.js';
import { hashLifetimeMs, hashOf, possibleExpiries, shardOf } from './key-hashes.js';
import { MANUAL_SPARE_MS } from './lua/limits.js';
import { READ_SHOWN_KEYS_SCRIPT, WRITE_SHOWN_KEYS_SCRIPT } from './lua/shown-keys.js';
import type { RedisStore } from './redis.store.js';

/** Redis writes this many in about a millisecond. */
const TEXTS_PER_CALL = 1000;
const ACL_ADVICE = 'For "showKeys", the ACL must allow HSET, PEXPIRE, EXISTS and HMGET';

export interface ShownKey {
  readonly id: Id;
  readonly text: string;
  /** From `expiryFor`. */
  readonly expiry: number;
}

/** The texts that go to one hash. */
interface HashWrite {
  readonly hash: Id;
  readonly shownKeys: ShownKey[];
}

/** Writes and reads the hashes of key-hashes.ts. */
export class ShownKeyStorage {
  constructor(
    private readonly store: RedisStore,
    private readonly clock: Clock,
  ) {}

  /** What to add to the process's time to get Redis's. */
  get clockOffset(): number {
    return this.store.clockOffset;
  }

  /** It never rejects. In a Cluster, some of its calls may fail while the others work. */
  async write(shownKeys: ShownKey[], onFailure: (failed: ShownKey[], error: Error) => void): Promise<void> {
    const writePart = (part: HashWrite[]): Promise<void> =>
      this.writeHashes(part).catch((error: Error) => {
        const failed = part.flatMap((write) => write.shownKeys);
        onFailure(failed, error);
      });
    await Promise.all(this.splitIntoCalls(shownKeys).map(writePart));
  }

  /** @param ids They belong to one limit. */
  async read(ids: readonly Id[]): Promise<(string | undefined)[]> {
    const expiries = possibleExpiries(this.store.now());
    const reads: Promise<[string, string][]>[] = [];
    for (const shard of groupBy(ids, shardOf)) {
      const callers = shard.map(({ caller }) => caller);
      const hashes = expiries.map((expiry) => hashOf(shard[0], expiry));
      const parts = groupBy(hashes, (hash) => this.store.groupOf(hash));
      for (const part of parts) reads.push(this.readHashes(part, callers));
    }

    const found = await Promise.all(reads);
    const texts = new Map(found.flat());
    return ids.map(({ caller }) => texts.get(caller));
  }

  /** A call may have only keys that live together, and only so many texts that it does not hold up Redis. */
  private splitIntoCalls(shownKeys: ShownKey[]): HashWrite[][] {
    const calls: HashWrite[][] = [];
    for (let start = 0; start < shownKeys.length; start += TEXTS_PER_CALL) {
      const writes = byHash(shownKeys.slice(start, start + TEXTS_PER_CALL));
      calls.push(...groupBy(writes, ({ hash }) => this.store.groupOf(hash)));
    }
    return calls;
  }

  private async writeHashes(writes: HashWrite[]): Promise<void> {
    const keys = writes.map(({ hash }) => hash);
    const request = writes.map(({ shownKeys }) => ({
      fields: fieldsOf(shownKeys),
      // Redis's Lua would write a large number with an exponent.
      lifetimeMs: String(this.lifetimeMsOf(shownKeys[0])),
    }));
    await callWithJson(this.store, { script: WRITE_SHOWN_KEYS_SCRIPT, keys, request, aclAdvice: ACL_ADVICE });
  }

  /** Gives each caller that has a text, with that text. */
  private async readHashes(hashes: Id[], callers: string[]): Promise<[string, string][]> {
    const call = { script: READ_SHOWN_KEYS_SCRIPT, keys: hashes, request: callers, aclAdvice: ACL_ADVICE };
    const texts = await callWithJson<(string | false)[]>(this.store, call);
    return texts.flatMap((text, i): [string, string][] => (text ? [[callers[i], text]] : []));
  }

  private lifetimeMsOf({ id, expiry }: ShownKey): number {
    const spareMs = this.clock === systemClock ? 0 : MANUAL_SPARE_MS;
    return hashLifetimeMs(id, expiry, this.store.now()) + spareMs;
  }
}

function byHash(shownKeys: ShownKey[]): HashWrite[] {
  const groups = groupBy(shownKeys, ({ id }) => id.limit)
    .flatMap((ofLimit) => groupBy(ofLimit, ({ expiry }) => expiry))
    .flatMap((ofExpiry) => groupBy(ofExpiry, ({ id }) => shardOf(id)));
  return groups.map((group) => ({ hash: hashOf(group[0].id, group[0].expiry), shownKeys: group }));
}

function fieldsOf(shownKeys: ShownKey[]): string[] {
  const fields: string[] = [];
  // Redis's JSON parser rejects a lone surrogate.
  for (const { id, text } of shownKeys) fields.push(id.caller, text.toWellFormed());
  return fields;
}
