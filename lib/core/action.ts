// What can be done to one state. With a rule and an id, an action is an operation: see operation.ts.
import type { BlockHistory } from './block-history.js';
import type { Claim } from './claim.js';
import type { State } from './state.js';

interface Request {
  /** In tokens. */
  readonly cost: number;
  readonly units: number;
  /** The most units in use at which the cost is admitted. Negative if it never is. */
  readonly ceiling: number;
  /** Set for a call that may wait. Such a take leaves room for the claims of other processes. */
  readonly claim?: Claim;
}

/** Charges the cost, if it fits and so does every other enforced take in the list. */
export interface TakeAction extends Request {
  readonly type: 'take';
  readonly priority: number;
  /** Set for a call that waits: how far off its turn may be, however full the bucket. */
  readonly withinMs: number | undefined;
  /** The block that a refusal starts. */
  readonly blockMs: number;
  /** If blocks grow: their lengths, of which the caller's history picks one. A `blockMs` of 0 still starts none. */
  readonly blockSteps: readonly number[] | undefined;
  /** For slots: the lease of this process, which grows by the cost. 0 for other kinds. */
  readonly lease: number;
  readonly order: number;
}

/** Says whether the cost would fit. */
export interface PeekAction extends Request {
  readonly type: 'peek';
}

/** Corrects one earlier charge by `tokens`, or takes its slots off a lease. */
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
  /** As the take left it. */
  readonly state: S;
  readonly order: number;
  /** What it stands at now, after earlier corrections. */
  readonly tokens: number;
  readonly levelBefore: number;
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

/** Follows a provider's own count. It raises the level to `tokens` if it is lower, and may start a block. */
export interface ObserveAction {
  readonly type: 'observe';
  readonly tokens: number;
  readonly units: number;
  readonly blockMs: number;
}

export interface BlockAction {
  readonly type: 'block';
  readonly blockMs: number;
}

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
  readonly units: number;
  /** Units that Redis may have already. They are added or removed only as far as brings the level to `expectedUnits`. */
  readonly doubtfulUnits: number;
  readonly expectedUnits: number;
  readonly blockMs: number;
  /** Set if a block that grows began in the outage. */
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
  | ObserveAction
  | BlockAction
  | ResetAction
  | RenewAction
  | RepayAction
  | RestoreAction;

/** A lease that is not renewed ends after this long, so a dead process's slots come free. */
export const LEASE_MS = 14_000;

/** 0 if the action is not about one lease. */
export function leaseOf(action: Action): number {
  return action.type === 'take' || action.type === 'settle' || action.type === 'renew' ? action.lease : 0;
}

/** The claim that the action leaves beside the state, if any. */
export function claimOf(action: Action): Claim | undefined {
  return action.type === 'take' || action.type === 'peek' ? action.claim : undefined;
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
