// Where Redis keeps the texts of `showKeys`. A Redis key for each text would slow down every decision by 5%, so many
// texts share a hash. Redis 7.0 cannot expire one field, so a hash has only texts that expire at the same time.
import { type Id, withoutHandler } from '../../core/id.js';

/** With so many steps, the longest life of a state fits in the last one. */
const STEP_COUNT = 31;
/** Every expiry is a multiple of one of these: 16 s, 32 s, 64 s and so on. */
const STEPS_MS = Array.from({ length: STEP_COUNT }, (_, i) => 16_000 * 2 ** i);
const LONGEST_STEP_MS = STEPS_MS[STEP_COUNT - 1];

/** Redis deletes a hash in one go. So the shards expire this far apart, and it never deletes all of them at once. */
const SHARD_DELAY_MS = 100;

/**
 * The expiry of a text that is needed for so long, on Redis's clock. For a need of 8 s or more, the text lasts less
 * than three times as long.
 */
export function expiryFor(now: number, neededMs: number): number {
  const keepMs = Math.min(neededMs, LONGEST_STEP_MS);
  const stepMs = STEPS_MS.find((ms) => ms >= keepMs)!;
  return Math.ceil((now + keepMs) / stepMs) * stepMs;
}

/** Each expiry that `expiryFor` has given, and that has not passed, is one of the next two multiples of its step. */
export function possibleExpiries(now: number): number[] {
  const expiries = new Set<number>();
  for (const stepMs of STEPS_MS) {
    const next = Math.ceil(now / stepMs) * stepMs;
    expiries.add(next).add(next + stepMs);
  }
  return [...expiries];
}

/** The first character of a caller's digest spreads the texts over 64 hashes, and so over a Cluster. */
export function shardOf({ caller }: Id): string {
  return caller[0];
}

/** The hash that has this caller's text, if the text has this expiry. */
export function hashOf(id: Id, expiry: number): Id {
  return { caller: shardOf(id), limit: `${withoutHandler(id).limit}:keys:${expiry / 1000}` };
}

/** How long Redis must keep that hash from now. */
export function hashLifetimeMs(id: Id, expiry: number, now: number): number {
  // This is between 4.5 and 12.2 s.
  const delayMs = shardOf(id).charCodeAt(0) * SHARD_DELAY_MS;
  return Math.ceil(expiry - now) + delayMs;
}
