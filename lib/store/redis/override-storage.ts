import { randomUUID } from 'node:crypto';
import type { Id } from '../../core/id.js';
import { callWithJson } from './json-call.js';
import { OVERRIDES_SCRIPT, type OverridesRequest } from './lua/overrides.js';
import type { RedisStore } from './redis.store.js';
import { MAIN_HASH_TAG, registryKeys } from './registry.js';

const [REGISTRY_KEY, VERSION_KEY] = registryKeys(MAIN_HASH_TAG);
const ACL_ADVICE = 'For overrides, the ACL must allow SET, HSET, HDEL, HLEN, HEXISTS and HSCAN';
/** A scan starts with this cursor, and is complete when Redis gives it again. */
const FIRST_CURSOR = '0';
/** The stored expiry of an override that has no end. */
const NO_EXPIRY = 0;

/** One page of a scan. In `entries`, fields and their values take turns. */
type Page = [nextCursor: string, entries: string[]];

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
  /** Changes the field only if its override was set at this time. */
  readonly ifSetAt?: number;
}

export interface ChangeResult {
  readonly hasChanged: boolean;
  /** On Redis's clock. Redis adds it to a new override's JSON, as `setAt`. */
  readonly at: number;
}

/** The overrides in Redis: one hash, and a version that changes with it. The methods reject with `Unreachable`. */
export class OverrideStorage {
  private readonly keys: Id[];
  /** The search for expired overrides that is under way, if there is one. */
  private dropping: Promise<void> | undefined;

  /** @param hashName Notices are kept in the same way, in a hash of their own: see outage/notices.ts. */
  constructor(
    private readonly store: RedisStore,
    private readonly hashName: 'overrides' | 'notices',
  ) {
    this.keys = [REGISTRY_KEY, VERSION_KEY, { caller: MAIN_HASH_TAG, limit: hashName }];
  }

  /** Applies a change, unless it would add a field to a hash that has `maxFields` that have not expired. */
  async change(change: OverrideChange, maxFields: number, now: number): Promise<ChangeResult> {
    const result = await this.tryChange(change, maxFields);
    if (result !== 'full') return result;

    await this.dropExpired(now);
    const secondResult = await this.tryChange(change, maxFields);
    return secondResult === 'full' ? { hasChanged: false, at: now } : secondResult;
  }

  /** It goes in pages, so that it does not hold up Redis. Calls that come meanwhile share the same search. */
  dropExpired(now: number): Promise<void> {
    this.dropping ??= this.dropPageByPage(now).finally(() => {
      this.dropping = undefined;
    });
    return this.dropping;
  }

  /** Reads all overrides, by field. It reads them in pages, so that decisions do not wait behind one large reply. */
  async load(): Promise<Map<string, StoredOverride>> {
    const all = new Map<string, StoredOverride>();
    let cursor = FIRST_CURSOR;
    do {
      const [nextCursor, entries] = await this.request<Page>({ action: 'scan', cursor });
      for (let i = 0; i < entries.length; i += 2) {
        const field = String(entries[i]);
        const value = entries[i + 1];
        all.set(field, decodeOverride(value));
      }
      cursor = nextCursor;
    } while (cursor !== FIRST_CURSOR);
    return all;
  }

  private tryChange(change: OverrideChange, maxFields: number): Promise<ChangeResult | 'full'> {
    const { field, override, restoredAt, ifSetAt } = change;
    const value = override && encodeOverride(override);
    const version = randomUUID();
    const lastChangeKey = { caller: MAIN_HASH_TAG, limit: `${this.hashName}:changed:${field}` };
    const keys = [...this.keys, lastChangeKey];
    return this.request({ action: 'change', field, value, restoredAt, ifSetAt, maxFields, version }, keys);
  }

  private async dropPageByPage(now: number): Promise<void> {
    let cursor = FIRST_CURSOR;
    do {
      cursor = await this.request<string>({ action: 'expire', cursor, now });
    } while (cursor !== FIRST_CURSOR);
  }

  private request<T>(request: OverridesRequest, keys: Id[] = this.keys): Promise<T> {
    return callWithJson(this.store, { script: OVERRIDES_SCRIPT, keys, request, aclAdvice: ACL_ADVICE });
  }
}

/** A value in the hash is the override's expiry, a space, and its JSON. */
function encodeOverride({ expiresAt, json }: StoredOverride): string {
  const expiry = expiresAt === Infinity ? NO_EXPIRY : Math.ceil(expiresAt);
  return `${expiry} ${json}`;
}

function decodeOverride(value: string): StoredOverride {
  const space = value.indexOf(' ');
  const expiry = Number(value.slice(0, space));
  const hasEnd = expiry !== NO_EXPIRY && !Number.isNaN(expiry);
  return { expiresAt: hasEnd ? expiry : Infinity, json: value.slice(space + 1) };
}
