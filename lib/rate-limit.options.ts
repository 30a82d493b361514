import type { RedisOptions } from 'ioredis';
import { type Clock, type ManualClock, systemClock } from './bucket/clock.js';
import { type Duration, type Numeric, Settings } from './bucket/settings.js';
import { type Limit, readDefinedLimit, type ReadLimit } from './limit.js';
import type { StoreSettings } from './store/create-store.js';
import { readRedisTarget, type RedisClient } from './store/redis/target.js';
import { readTrustProxy, type Trust } from './transport/client-address.js';
import type { HeaderStyle } from './transport/headers.js';

export interface RateLimitModuleOptions {
  /**
   * A URL, ioredis options, or a `Redis` or `Cluster` client, which is copied and never closed or changed.
   * Leave it out to keep buckets in this process's memory.
   */
  redis?: string | RedisOptions | RedisClient;
  /** Limits on every HTTP route and GraphQL operation, each with one bucket per key for the whole app. */
  limits?: readonly Limit[];
  /** Whether the module registers the guard for the whole app. Decorators work either way. Default true. */
  globalGuard?: boolean;
  /** What our Redis keys start with. Default `'rl'`. */
  prefix?: string;
  /** While Redis is away: limit in the process (`'local'`, the default), `'allow'` all, or `'deny'` with 503. */
  onOutage?: 'local' | 'allow' | 'deny';
  /** The silence from Redis that counts as an outage. Default `'300ms'`. */
  timeout?: Duration;
  /** How many processes share the limits; in an outage each takes that share. Default 1. */
  instances?: Numeric;
  /** The number of proxies in front of the app, or their addresses and CIDR ranges. Default: use `req.ip`. */
  trustProxy?: number | string | readonly string[];
  /** IPv6 addresses that share this many leading bits are one client. Default 56. */
  ipv6Subnet?: Numeric;
  /** `RateLimit` and `RateLimit-Policy` (`'standard'`, the default), `X-RateLimit-*` (`'legacy'`), both, or none. */
  headers?: HeaderStyle;
  /** For tests: drives both stores and every wait. */
  clock?: ManualClock;
}

/** The module's options, checked and with their defaults. */
export interface ModuleSettings extends StoreSettings {
  readonly limits: readonly ReadLimit[];
  readonly globalGuard: boolean;
  readonly trust: Trust | undefined;
  readonly ipv6Subnet: number;
  readonly headers: HeaderStyle;
}

const OPTIONS: (keyof RateLimitModuleOptions)[] = [
  'redis',
  'limits',
  'globalGuard',
  'prefix',
  'onOutage',
  'timeout',
  'instances',
  'trustProxy',
  'ipv6Subnet',
  'headers',
  'clock',
];

export function readModuleOptions(options: RateLimitModuleOptions): ModuleSettings {
  const settings = new Settings('RateLimitModule', options).allowOnly(OPTIONS);
  const whole = (most: number) => (value: number) => Number.isInteger(value) && value >= 1 && value <= most;

  const prefix = settings.text('prefix', 'rl');
  if (/[{}]/.test(prefix)) settings.reject('prefix', 'Leave out the braces: they would put every caller in one slot.');
  const clock = settings.get('clock', systemClock) as Clock | null;
  if (typeof clock?.schedule !== 'function') return settings.reject('clock', 'Give new ManualClock().');
  const limits = settings.get('limits', []);
  if (!Array.isArray(limits)) return settings.reject('limits', 'Give an array: [tokenBucket({ ... })].');
  const headers = settings.choice('headers', ['standard', 'legacy', 'both', false, true]);

  return {
    redis: 'redis' in options ? readRedisTarget(options.redis) : undefined,
    limits: limits.map((limit: Limit, i) => readDefinedLimit(`RateLimitModule limits[${i}]`, limit)),
    globalGuard: settings.choice('globalGuard', [true, false]),
    prefix,
    onOutage: settings.choice('onOutage', ['local', 'allow', 'deny']),
    timeoutMs: settings.positiveDuration('timeout', '300ms'),
    instances: settings.number('instances', 'a whole number of 1 or more', whole(Infinity), 1),
    trust: readTrustProxy(settings),
    ipv6Subnet: settings.number('ipv6Subnet', 'a whole number from 1 to 128, such as 56', whole(128), 56),
    headers: headers === true ? 'standard' : headers,
    clock,
  };
}
