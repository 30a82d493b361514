// What support sees of a caller.
import type { CallerId } from '../../core/caller-id.js';
import type { Decision } from '../../core/decision.js';
import type { LimitKind } from '../../kinds/index.js';
import type { RateLimitOverride } from '../overrides/record.js';

/** One caller's count of one limit. */
export interface CallerState {
  /** The limit's name. */
  name: string;
  /** Works wherever a key does. `callerId(text)` makes its text an id again. In memory, it lasts as long as the process. */
  id: CallerId;
  /** Only if the limit has `showKeys`. */
  key?: string;
  /** Under `perHandler`: `Class.method`. It is left out for what the service has charged. */
  handler?: string;
  /** Whole tokens or slots in use. */
  used: number;
  /** What is left of a block, or 0. */
  blockedMs: number;
  /** This and `remaining` are left out if they come from a plan that we cannot know. */
  capacity?: number;
  /** It leaves out what is `reserved`. */
  remaining?: number;
}

/** The fields of a `Decision` here are for a request of the limit's usual cost. They are left out if we cannot know. */
export interface Inspection
  extends CallerState, Partial<Pick<Decision, 'allowed' | 'reason' | 'retryAfterMs' | 'resetAfterMs'>> {
  kind: LimitKind;
  /** If so, `allowed` says what would happen without it. */
  dryRun: boolean;
  /** Whether it is a soft quota, which never refuses for lack of room. */
  soft: boolean;
  /** Whether the request would fit without a block. If not, an `unblock` alone will not help. */
  hasRoom?: boolean;
  /** Why `capacity` is left out, as a sentence. */
  unknownPlan?: string;
  /** The most specific of `overrides`. */
  override?: RateLimitOverride;
  /** All that apply to this caller, the most specific first. */
  overrides: RateLimitOverride[];
  /** Whether Redis is down, so that this is only what this process knows. */
  degraded: boolean;
}
