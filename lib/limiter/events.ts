import type { CallerId } from '../core/caller-id.js';
import type { Decision } from '../core/decision.js';
import type { RateLimitKey } from '../core/key.js';
import type { SheddingEvent } from '../overload/episodes.js';
import type { RateLimitOverride } from './overrides/record.js';

/** One limit's answer to one request. In a dry run it says what would have happened. */
export interface DecisionEvent extends Decision {
  type: 'decision';
  dryRun: boolean;
  cost: number;
  /** Whether the cost was charged. A limit that has room is not, if another one refuses the request. */
  charged: boolean;
  /** When it was decided, in milliseconds since 1970. It is on the clock that ends a quota's periods. */
  at: number;
  /** As the app gave it. It is not enumerable, so that a logged event does not show it. */
  readonly key: RateLimitKey;
}

/** A cost that a decision charged has been refunded or settled. The costs of these events add up to its final cost. */
export interface CorrectionEvent extends Pick<DecisionEvent, 'name' | 'dryRun' | 'key'> {
  type: 'correction';
  /** The difference, which is negative for a refund. */
  cost: number;
  /** The time of the decision, so that a correction belongs to the period of its charge. */
  at: number;
}

/** The app has called one of the service's methods that change a limit or a caller. It is for an audit log. */
export interface ChangeEvent {
  type: 'change';
  /** The method's name. */
  action: 'block' | 'unblock' | 'reset' | 'resetAll' | 'override' | 'clearOverride';
  /** The limit's name. */
  name: string;
  /** Whom it was for. It is undefined if it was for everyone. */
  id?: CallerId;
  /** As the app gave it. It is not enumerable, so that a logged event does not show it. */
  readonly key?: RateLimitKey;
  /** For `block`. */
  durationMs?: number;
  /** For `unblock`, `reset` and `clearOverride`: whether there was anything to remove. */
  changed?: boolean;
  /** For `resetAll`: how many counts it has reset. */
  count?: number;
  /** The override that was set, or that `clearOverride(override)` has cleared. */
  override?: RateLimitOverride;
}

export type RateLimitEvent =
  | DecisionEvent
  | CorrectionEvent
  | ChangeEvent
  | { type: 'outage'; cause: string }
  | { type: 'recovery' }
  | SheddingEvent;

/** `'degraded'` while Redis, or any master of a Cluster, is down. */
export type RateLimitStatus = 'up' | 'degraded';

/** Each subscriber gets its own copy of an event, because a subscriber may change what it gets. */
export function copyOf(event: RateLimitEvent): RateLimitEvent {
  if (event.type === 'overload') return { ...event, routes: [...event.routes] };
  if (event.type !== 'decision' && event.type !== 'correction' && event.type !== 'change') return { ...event };

  const copy = withHiddenKey(event);
  if (copy.type === 'change' && copy.override) copy.override = withHiddenKey(copy.override);
  return copy;
}

/** A property that is defined like this is not enumerable, so a logged event does not show the key. */
function withHiddenKey<T extends { readonly key?: unknown }>({ key, ...shown }: T): T {
  return Object.defineProperty(shown, 'key', { value: key }) as T;
}
