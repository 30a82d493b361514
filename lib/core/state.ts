/**
 * What a store keeps for one caller of one limit. Each kind of limit adds fields of its own.
 * Times are on the store's clock, in milliseconds since 1970.
 */
export interface State {
  /** Tokens in use at the time `at`. */
  level: number;
  at: number;
  /** Counted from `at`, so that a clock that steps back cannot make a block longer. */
  blockedMs: number;
}

/** What is left of a state's block at `now`. */
export function blockLeft(state: State | undefined, now: number): number {
  return state ? Math.max(0, state.blockedMs - Math.max(0, now - state.at)) : 0;
}
