// How the processes that wait for one limit and key take turns. Only the script applies claims, because a process
// needs none by itself: see store/redis/lua/claims.ts.

/** What a process waits for. Amounts are in tokens. */
export interface Wish {
  /** The priority of the process's next call. */
  readonly priority: number;
  /** The cost of that call. */
  readonly cost: number;
  /** The cost of all the process's calls at that priority, the next one included. With 0, it waits for nothing. */
  readonly wanted: number;
  /** If the next call keeps its turn in several limits: when the call came, on the store's clock. Otherwise Infinity. */
  readonly keptSince: number;
}

/** A wish, as a take or a peek leaves it in Redis. It replaces the last claim of the same owner. */
export interface Claim extends Wish {
  /** Stands for the process. */
  readonly owner: number;
  /** How long Redis keeps the claim if it is not renewed. */
  readonly keepMs: number;
}

/** The other processes that wait. */
export interface Rivals {
  /** The room that a request must leave for those that are ahead of it. */
  readonly claimedUnits: number;
}

/** A process renews its claim at least this often. */
export const LONGEST_RENEWAL_MS = 5000;
/** A claim outlasts the time for its renewal by this much. */
export const CLAIM_GRACE_MS = 250;
