/**
 * What a store keeps for one caller of one limit. Each kind of limit adds fields of its own.
 * Times are on the store's clock, in milliseconds since 1970.
 */
export interface State {
  /** Tokens in use at the time `at`. */
  level: number;
  at: number;
  /** How long the caller stays blocked. It is counted from `at`, so that a clock that steps back cannot make a block longer. */
  blockedMs: number;
}

/** What is left of a state's block at `now`. */
export function blockLeft(state: State | undefined, now: number): number {
  if (!state) return 0;
  const elapsedMs = Math.max(0, now - state.at);
  return Math.max(0, state.blockedMs - elapsedMs);
}
