// How the processes that wait for one limit and key take turns. Only the script applies claims, because a process
// needs none by itself: see store/redis/lua/claims.ts.

/** What a process waits for. Amounts are in tokens. */
export interface Wish {
  /** Of its next call. */
  readonly priority: number;
  readonly cost: number;
  /** The cost of all its calls at that priority, with the one that asks. With 0, it waits for nothing. */
  readonly wanted: number;
  /** If that call keeps its turn in several limits: when it came, on the store's clock. Otherwise Infinity. */
  readonly keptSince: number;
}

/** A wish, as a take or a peek leaves it in Redis. It replaces the last claim of the same owner. */
export interface Claim extends Wish {
  /** Stands for the process. */
  readonly owner: number;
  readonly keepMs: number;
}

/** The other processes that wait. */
export interface Rivals {
  /** What the request had to leave for them. */
  readonly claimedUnits: number;
}

/** A process renews its claim at least this often. */
export const LONGEST_RENEWAL_MS = 5000;
/** A claim outlasts the time for its renewal by this much. */
export const CLAIM_GRACE_MS = 250;
