// With a list in `blockFor`, each block is longer than the last. store/redis/lua/block-history.ts has the same steps.

/** The blocks that `blockFor` has given one caller lately. It is stored beside the caller's state. */
export interface BlockHistory {
  readonly count: number;
  /** When the last of them ends, on the store's clock. */
  readonly endsAt: number;
}

export const NO_BLOCKS: BlockHistory = { count: 0, endsAt: 0 };

/** This long after the last block has ended, the list starts again. */
export const FORGIVEN_AFTER_MS = 86_400_000;

/** What is left of a stored history at `now`. */
export function historyAt(stored: BlockHistory | undefined, now: number): BlockHistory {
  return stored && historyLifetimeMs(stored, now) > 0 ? stored : NO_BLOCKS;
}

export function historyLifetimeMs({ count, endsAt }: BlockHistory, now: number): number {
  return count > 0 ? endsAt + FORGIVEN_AFTER_MS - now : 0;
}

/** The length of the caller's next block. The last step repeats. */
export function nextBlockMs(steps: readonly number[], { count }: BlockHistory): number {
  return steps[Math.min(count, steps.length - 1)];
}

/** Redis and a process that was cut off from it may have given the same blocks, so we do not add them up. */
export function mergeHistories(one: BlockHistory, other: BlockHistory): BlockHistory {
  return { count: Math.max(one.count, other.count), endsAt: Math.max(one.endsAt, other.endsAt) };
}
