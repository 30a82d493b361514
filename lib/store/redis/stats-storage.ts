import type { Id } from '../../core/id.js';
import { callWithJson } from './json-call.js';
import { ADD_STATS_SCRIPT, READ_STATS_SCRIPT } from './lua/stats.js';
import type { RedisStore } from './redis.store.js';
import { MAIN_HASH_TAG, registryKeys } from './registry.js';

/** An hour, and some more for the minute that has begun. */
const KEEP_MS = 65 * 60_000;
/** An app may make up names as it runs, so one minute counts only so many limits. */
export const MAX_LIMITS_PER_MINUTE = 1000;
const [REGISTRY] = registryKeys(MAIN_HASH_TAG);

export interface LimitCounts {
  readonly name: string;
  readonly dryRun: boolean;
  admitted: number;
  refused: number;
}

/** By the limit's tag. */
export type MinuteCounts = Record<string, LimitCounts>;

/** The counts of all processes, in Redis. Minutes are counted from 1970. The methods reject with `Unreachable`. */
export class StatsStorage {
  constructor(private readonly store: RedisStore) {}

  get isReachable(): boolean {
    return this.store.reaches(REGISTRY);
  }

  async add(minute: number, counts: MinuteCounts): Promise<void> {
    const request = { counts, keepMs: String(KEEP_MS), mostLimits: MAX_LIMITS_PER_MINUTE };
    await callWithJson(this.store, { script: ADD_STATS_SCRIPT, keys: [REGISTRY, keyOf(minute)], request });
  }

  read(minutes: readonly number[]): Promise<MinuteCounts[]> {
    const keys = [REGISTRY, ...minutes.map(keyOf)];
    return callWithJson(this.store, { script: READ_STATS_SCRIPT, keys, request: {} });
  }
}

function keyOf(minute: number): Id {
  return { caller: MAIN_HASH_TAG, limit: `stats:${minute}` };
}
