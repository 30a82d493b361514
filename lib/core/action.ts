// What can be done to one state. With a rule and an id, an action is an operation: see operation.ts.
import type { BlockHistory } from './block-history.js';
import type { Claim } from './claim.js';
import type { State } from './state.js';

/** What a take and a peek have in common: both ask whether a cost fits. */
interface Request {
  /** In tokens. */
  readonly cost: number;
  /** What the cost adds to the level. */
  readonly units: number;
  /** The most units in use at which the cost is admitted. It is negative if the cost can never fit. */
  readonly ceiling: number;
  /** Set for a call that may wait. Such a take leaves room for the claims of other processes. */
  readonly claim?: Claim;
}

/** Charges the cost, if it fits and so does every other enforced take in the list. */
export interface TakeAction extends Request {
  readonly type: 'take';
  readonly priority: number;
  /**
   * Set for a call that waits in the queue. A bucket then admits the call if its turn is at most this far off, even
   * when the bucket is full.
   */
  readonly withinMs: number | undefined;
  /** The length of the block that a refusal starts. With 0, a refusal starts none. */
  readonly blockMs: number;
  /** If `blockFor` is a list: its lengths. The caller's history picks one in place of `blockMs`, unless that is 0. */
  readonly blockSteps: readonly number[] | undefined;
  /** For slots: the id of this process's lease, which grows by the cost. It is 0 for other kinds. */
  readonly lease: number;
  /** Of two operations with the same time, the one with the higher order came later. */
  readonly order: number;
}

/** Says whether the cost would fit. */
export interface PeekAction extends Request {
  readonly type: 'peek';
}

/** Corrects one earlier charge by `tokens`, which are negative for a refund. For slots, it releases them. */
export interface SettleAction<S extends State = State> {
  readonly type: 'settle';
  readonly tokens: number;
  readonly units: number;
  readonly charge: PastCharge<S>;
  readonly order: number;
  readonly lease: number;
}

/** A take that succeeded, as far as a later correction needs to know it. */
export interface PastCharge<S extends State = State> {
  /** The state as the take left it. Its `at` is the time of the charge. */
  readonly state: S;
  readonly order: number;
  /** The size of the charge now, after any earlier corrections. */
  readonly tokens: number;
  /** The tokens that were in use just before the take. */
  readonly levelBefore: number;
  /** Whether the take was decided without Redis, in an outage. */
  readonly degraded: boolean;
}

/** Adds `tokens`, or removes them if negative, whatever the level. */
export interface AdjustAction {
  readonly type: 'adjust';
  readonly tokens: number;
  readonly units: number;
  /** Whether to fail in an outage, instead of sending it to Redis afterwards. */
  readonly strict: boolean;
}

/**
 * Adds takes that a process has admitted by itself, under `tolerance`. They have been served, so it is never refused.
 * Unlike an adjustment, it counts as taken: it sets the caller's rate, window or period as a take would.
 */
export interface PayAction {
  readonly type: 'pay';
  readonly tokens: number;
  readonly units: number;
}

/** Follows a provider's own count. It raises the level to `tokens` if it is lower, and may start a block. */
export interface ObserveAction {
  readonly type: 'observe';
  readonly tokens: number;
  readonly units: number;
  readonly blockMs: number;
}

/** Refuses every request for this long. It never shortens a block that is running. */
export interface BlockAction {
  readonly type: 'block';
  readonly blockMs: number;
}

/** Ends any block, and keeps the use. */
export interface UnblockAction {
  readonly type: 'unblock';
}

/**
 * Gives the state, and changes nothing. Unlike a peek, it needs no plan, because it goes by the numbers that are stored
 * with the state. The process does not remember what it has read, so a list of all callers pushes out none of its own.
 */
export interface ReadAction {
  readonly type: 'read';
}

/** Forgets the use, and ends any block. */
export interface ResetAction {
  readonly type: 'reset';
  /** Whether the caller's history of blocks goes too. */
  readonly clearsHistory?: boolean;
}

/** Extends a lease, and corrects its count. It needs no room, because the work is running already. */
export interface RenewAction {
  readonly type: 'renew';
  readonly lease: number;
  /** The count is between these two. They differ by the takes that the process has sent and not yet heard of. */
  readonly leastSlots: number;
  readonly mostSlots: number;
}

/** Tells Redis what a process admitted in an outage. */
export interface RepayAction {
  readonly type: 'repay';
  /** Units that Redis certainly lacks. */
  readonly units: number;
  /** Units that Redis may have already. They count only as far as they bring the level closer to `expectedUnits`. */
  readonly doubtfulUnits: number;
  readonly expectedUnits: number;
  readonly blockMs: number;
  /** Set if a block from a `blockFor` list began in the outage. */
  readonly history?: BlockHistory;
}

/** How a Redis server came back after a restart or a failover. */
export interface ServerReturn {
  /** When it came back, on its own clock. All processes are told the same time. */
  readonly returnedAt: number;
  /** Whether it came back with no data at all. */
  readonly wasEmpty: boolean;
  /** Whether another server has taken its place. */
  readonly isFailover: boolean;
}

/** Tells a Redis that has lost data what a process last saw there. Only the script applies it: see lua/restore.ts. */
export interface RestoreAction extends ServerReturn {
  readonly type: 'restore';
  /** On Redis's clock. It is `-Infinity` if the process saw nothing, and `Infinity` if a reset follows. */
  readonly seenAt: number;
  /** The state as Redis stores it. It is empty if there was none. */
  readonly seen: Buffer;
}

export type Action =
  | TakeAction
  | PeekAction
  | SettleAction
  | AdjustAction
  | PayAction
  | ObserveAction
  | BlockAction
  | UnblockAction
  | ReadAction
  | ResetAction
  | RenewAction
  | RepayAction
  | RestoreAction;

/** A lease that is not renewed ends after this long, so a dead process's slots come free. */
export const LEASE_MS = 14_000;

/** Whether the action asks for room. Only these are sure to come with the numbers of the caller's plan. */
export function isRequest(action: Action): action is TakeAction | PeekAction {
  return action.type === 'take' || action.type === 'peek';
}

/** The lease that the action changes, or 0 if there is none. */
export function leaseOf(action: Action): number {
  return action.type === 'take' || action.type === 'settle' || action.type === 'renew' ? action.lease : 0;
}

/** The claim that the action leaves beside the state, if any. */
export function claimOf(action: Action): Claim | undefined {
  return isRequest(action) ? action.claim : undefined;
}

/** Whether the action reads and writes the caller's history of blocks. */
export function usesBlockHistory(action: Action): boolean {
  switch (action.type) {
    case 'take':
      return action.blockSteps !== undefined && action.blockMs > 0;
    case 'reset':
      return action.clearsHistory === true;
    case 'repay':
      return action.history !== undefined;
    default:
      return false;
  }
}
