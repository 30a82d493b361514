import { DIGEST_LENGTH } from '../../core/callers.js';
import { type Id, idText, parseId } from '../../core/id.js';
import type { Directory } from '../directory.js';
import { callWithJson } from './json-call.js';
import { SCAN_SCRIPT } from './lua/scan.js';
import type { RedisStore } from './redis.store.js';
import { registryKeys } from './registry.js';
import type { ShownKeys } from './shown-keys.js';

/** A scan starts with this cursor, and has ended when Redis gives it back. */
const START = '0';
const ANY_CALLER = '?'.repeat(DIGEST_LENGTH);
const GLOB_CHARACTERS = /[\\*?[\]]/g;

/** Finds the callers in Redis. It scans one server after another, in steps. */
export class RedisDirectory implements Directory {
  /** @param beforeScan Brings Redis up to date, so that a scan misses no caller of this process. */
  constructor(
    private readonly store: RedisStore,
    private readonly prefix: string,
    private readonly shownKeys: ShownKeys,
    private readonly beforeScan: () => Promise<void>,
  ) {}

  async *scan(tag: string, caller: string = ANY_CALLER): AsyncGenerator<Id[]> {
    await this.beforeScan();
    const pattern = `${this.prefix.replace(GLOB_CHARACTERS, '\\$&')}${idText({ caller, limit: tag })}*`;
    for (const hashTag of this.store.hashTagsToScan()) yield* this.scanServer(hashTag, pattern);
  }

  keysOf(ids: readonly Id[]): Promise<(string | undefined)[]> {
    return this.shownKeys.read(ids);
  }

  private async *scanServer(hashTag: string, pattern: string): AsyncGenerator<Id[]> {
    const prefixBytes = Buffer.byteLength(this.prefix);
    const [registryKey] = registryKeys(hashTag);
    let cursor = START;
    do {
      const step = await callWithJson<{ cursor: string; ids: string }>(this.store, {
        script: SCAN_SCRIPT,
        keys: [registryKey],
        request: { cursor, pattern, prefixBytes },
        // The cursor means nothing to another server.
        followsMove: false,
        aclAdvice: 'To find the callers of a limit, the ACL must allow SCAN',
      });
      cursor = step.cursor;
      yield step.ids.split(' ').flatMap((text) => parseId(text) ?? []);
    } while (cursor !== START);
  }
}
