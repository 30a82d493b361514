import { randomUUID } from 'node:crypto';
import type { Id } from '../../core/id.js';
import { Unreachable } from '../store.js';
import { isMistake } from './errors.js';
import { OVERRIDES_SCRIPT } from './lua/overrides.js';
import type { RedisStore } from './redis.store.js';
import { MAIN_TAG, registryKeys } from './registry.js';
import { scriptCall } from './script-call.js';

const KEYS = [...registryKeys(MAIN_TAG).slice(0, 2), { caller: MAIN_TAG, limit: 'overrides' }];

export interface StoredOverride {
  /** On Redis's clock. Infinity if it has no end. */
  readonly expiresAt: number;
  readonly json: string;
}

/** Sets a field, or without an override deletes it. */
export interface OverrideChange {
  readonly field: string;
  readonly override?: StoredOverride;
  /** For a restore, when the change was first made. It gives way to any later change of this field. */
  readonly restoredAt?: number;
}

export interface ChangeResult {
  readonly hasChanged: boolean;
  /** On Redis's clock. Redis adds it to a new override's JSON, as `setAt`. */
  readonly at: number;
}

/** The overrides in Redis: one hash, and a version that changes with it. The methods reject with `Unreachable`. */
export class OverrideStorage {
  constructor(private readonly store: RedisStore) {}

  /** It sets nothing if there are `most` already. */
  change({ field, override, restoredAt }: OverrideChange, most: number, now: number): Promise<ChangeResult> {
    const value = override && `${override.expiresAt === Infinity ? 0 : Math.ceil(override.expiresAt)} ${override.json}`;
    const lastChange = { caller: MAIN_TAG, limit: `overrides:changed:${field}` };
    return this.request({ field, value, restoredAt, most, now, version: randomUUID() }, [...KEYS, lastChange]);
  }

  async dropExpired(now: number): Promise<void> {
    await this.request({ action: 'expire', now });
  }

  /** In pages, so that decisions do not wait behind one large reply. */
  async load(): Promise<Map<string, StoredOverride>> {
    const all = new Map<string, StoredOverride>();
    let cursor = '0';
    do {
      let page: string[];
      [cursor, page] = await this.request<[string, string[]]>({ action: 'scan', cursor });
      for (let i = 0; i < page.length; i += 2) {
        const space = page[i + 1].indexOf(' ');
        all.set(String(page[i]), {
          expiresAt: Number(page[i + 1].slice(0, space)) || Infinity,
          json: page[i + 1].slice(space + 1),
        });
      }
    } while (cursor !== '0');
    return all;
  }

  private async request<T>(request: object, keys: Id[] = KEYS): Promise<T> {
    const call = scriptCall(OVERRIDES_SCRIPT, keys, () => Buffer.from(JSON.stringify(request)));
    const reply = await this.store.request(call).catch((error: Error) => Promise.reject(explain(error)));
    return JSON.parse(reply.toString()) as T;
  }
}

/** Any other error, such as READONLY or MOVED, will pass. */
function explain(error: Error | Unreachable): Error | Unreachable {
  if (error instanceof Unreachable) return error;
  if (!isMistake(error)) return new Unreachable(error.message);
  return new Error(
    `For overrides, the ACL must allow SET, HSET, HDEL, HLEN, HEXISTS, HSCAN and HGETALL (${error.message}).`,
  );
}
