import type { OverloadEvent } from '../overload/episodes.js';
import type { RateLimitStatus } from './events.js';
import type { Limiter } from './limiter.js';

/** The state of one process, as `RateLimitService.health()` gives it. */
export interface RateLimitHealth {
  /** The module's option. */
  enabled: boolean;
  store: 'memory' | 'redis';
  status: RateLimitStatus;
  /** Whether the module has `shedLoad`. */
  shedLoad: boolean;
  /** While there is an overload, the event that began it. */
  overload?: OverloadEvent;
  /** How many calls and requests wait, by the name of each limit that has any. */
  waiting: Record<string, number>;
}

export function healthOf({ settings, reporter, waiting }: Limiter, status: RateLimitStatus): RateLimitHealth {
  return {
    enabled: settings.enabled,
    store: settings.redis ? 'redis' : 'memory',
    status,
    shedLoad: Boolean(settings.shedLoad),
    overload: structuredClone(reporter.overload),
    waiting: Object.fromEntries(waiting.countsByName),
  };
}
