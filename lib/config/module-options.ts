// The options of `RateLimitModule`: as users give them, and as we keep them once they are checked.
import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { type Clock, type ManualClock, systemClock } from '../core/clock.js';
import type { Decision } from '../core/decision.js';
import type { RateLimitKey } from '../core/key.js';
import { type Duration, type Numeric, Settings } from '../core/settings.js';
import type { AnyLimit } from '../kinds/index.js';
import type { AnyRequest, CommonOptions, PriorityOption, RateLimitContext } from '../kinds/options.js';
import { parseDefinition, type ParsedLimit } from './parse-limit.js';
import { type ParsedPriority, readPriority } from './priority.js';
import { type ProxySettings, readProxies } from './proxies.js';
import { readRedisTarget, type RedisClient } from './redis.js';
import { readShedLoad, type ShedLoadOptions, type ShedLoadSettings } from './shed-load.js';

export type HeaderStyle = 'standard' | 'draft-12' | 'legacy' | 'both' | false;
export type OutagePolicy = 'local' | 'allow' | 'deny';

export interface RedisCredentials {
  username?: string;
  password: string;
}

/** What `onRefused` is told. */
export interface RefusedRequest<Req = AnyRequest> {
  readonly req: Req;
  /** Who was counted. An address is an `ipKey`, which prints as its text. */
  readonly key: RateLimitKey;
  readonly decision: Decision;
}

export interface RateLimitModuleOptions {
  /** With false, everything is admitted, no callback runs, and Redis is not needed. Default true. */
  enabled?: boolean | string;
  /**
   * A URL, ioredis options, or a `Redis` or `Cluster` client, which is copied and never closed or changed.
   * Leave it out to keep the counts in this process's memory.
   */
  redis?: string | RedisOptions | RedisClient;
  /** For passwords that expire. It is asked for each connection, and again every few minutes. */
  credentials?: () => RedisCredentials | PromiseLike<RedisCredentials>;
  /** Limits on every HTTP route and GraphQL operation, each with one count per key for the whole app. */
  limits?: readonly AnyLimit[];
  /** Limits that apply only where `@RateLimit('name')` or a service call names them. */
  definitions?: readonly AnyLimit[];
  /**
   * Whether the module registers the guard for the whole app. Default true. Decorators work either way, but with false,
   * an HTTP or GraphQL limit comes first only among the guards of its own class or method.
   */
  globalGuard?: boolean;
  /** Called when the guard or the middleware refuses a request. What it throws is logged. */
  onRefused?: (refusal: RefusedRequest, ctx: RateLimitContext) => unknown;
  /** Return true to leave a request out of every limit. */
  skipIf?: CommonOptions['skipIf'];
  /** The priority of a request whose handler has no `@Priority`. Default 0. */
  priority?: PriorityOption;
  /** Under overload, answer the least important requests with 503. `'dry-run'` only reports. Default false. */
  shedLoad?: boolean | string | ShedLoadOptions;
  /** Count admitted and refused requests for `stats()`. The dashboard turns it on by itself. Default false. */
  stats?: boolean | string;
  /** What our Redis keys start with. Default `'rl'`. */
  prefix?: string;
  /** While Redis is down: limit in the process (`'local'`, the default), `'allow'` all, or `'deny'` with 503. */
  onOutage?: OutagePolicy;
  /** How long a decision waits for Redis. Default `'300ms'`, which outlasts one TCP retransmission. */
  timeout?: Duration;
  /** How many processes share the limits in an outage. Default: they count themselves through Redis. */
  instances?: Numeric;
  /** The number of proxies in front of the app, or their addresses and CIDR ranges. Default: use `req.ip`. */
  trustProxy?: number | string | readonly string[];
  /** The one header in which your proxy puts the client's address, such as `'x-real-ip'`. */
  addressHeader?: string;
  /** IPv6 addresses that share this many leading bits are one client. Default 56. */
  ipv6Subnet?: Numeric;
  /**
   * `RateLimit` and `RateLimit-Policy` as in the IETF's draft 10 (`'standard'`, the default) or in `'draft-12'`,
   * `X-RateLimit-*` (`'legacy'`), the standard and the legacy ones (`'both'`), or none.
   */
  headers?: HeaderStyle;
  /** For tests: drives both stores and every wait. */
  clock?: ManualClock;
}

/** The module's options, checked and with their defaults. */
export interface ModuleSettings extends ProxySettings {
  readonly enabled: boolean;
  readonly redis: Redis | Cluster | undefined;
  readonly credentials: (() => Promise<RedisCredentials>) | undefined;
  readonly limits: readonly ParsedLimit[];
  readonly definitions: readonly ParsedLimit[];
  readonly globalGuard: boolean;
  readonly onRefused: RateLimitModuleOptions['onRefused'];
  readonly skipIf: RateLimitModuleOptions['skipIf'];
  readonly priority: ParsedPriority;
  readonly shedLoad: ShedLoadSettings | undefined;
  readonly stats: boolean;
  readonly prefix: string;
  readonly onOutage: OutagePolicy;
  readonly timeoutMs: number;
  readonly instances: number | undefined;
  readonly ipv6Subnet: number;
  readonly headers: HeaderStyle;
  readonly clock: Clock;
}

const OPTIONS: (keyof RateLimitModuleOptions)[] = [
  'enabled',
  'redis',
  'credentials',
  'limits',
  'definitions',
  'globalGuard',
  'onRefused',
  'skipIf',
  'priority',
  'shedLoad',
  'stats',
  'prefix',
  'onOutage',
  'timeout',
  'instances',
  'trustProxy',
  'addressHeader',
  'ipv6Subnet',
  'headers',
  'clock',
];

const IPV6_BITS = 128;
const DEFAULT_IPV6_SUBNET = 56;

export function readModuleOptions(options: RateLimitModuleOptions): ModuleSettings {
  const settings = new Settings('RateLimitModule', options).allowOnly(OPTIONS);
  const enabled = settings.choice('enabled', [true, false]);
  const prefix = readPrefix(settings);
  const clock = readClock(settings);
  const headers = readHeaders(settings);
  // `redis: undefined` counts as given. It is usually an unset variable, and must not mean the memory store.
  const usesRedis = enabled && 'redis' in options;

  return {
    ...readProxies(settings),
    enabled,
    redis: usesRedis ? readRedisTarget(options.redis) : undefined,
    credentials: readCredentials(settings),
    limits: readLimits(settings, 'limits'),
    definitions: readLimits(settings, 'definitions'),
    globalGuard: settings.choice('globalGuard', [true, false]),
    onRefused: settings.callback('onRefused', '({ req, key, decision }, ctx) => ...'),
    skipIf: settings.callback('skipIf'),
    priority: readPriority('RateLimitModule', options.priority),
    shedLoad: readShedLoad(settings),
    stats: settings.choice('stats', [false, true]),
    prefix,
    onOutage: settings.choice('onOutage', ['local', 'allow', 'deny']),
    timeoutMs: settings.positiveDuration('timeout', '300ms'),
    instances: readInstances(settings),
    ipv6Subnet: readIpv6Subnet(settings),
    headers,
    clock,
  };
}

function readPrefix(settings: Settings): string {
  const prefix = settings.text('prefix', 'rl');
  if (/[{}]/.test(prefix)) settings.reject('prefix', 'Leave out the braces: they would put every caller in one slot.');
  return prefix;
}

function readClock(settings: Settings): Clock {
  const clock = settings.get('clock', systemClock) as Clock | null;
  if (typeof clock?.schedule !== 'function') settings.reject('clock', 'Give new ManualClock().');
  return clock;
}

function readHeaders(settings: Settings): HeaderStyle {
  const style = settings.choice('headers', ['standard', 'draft-12', 'legacy', 'both', false, true]);
  return style === true ? 'standard' : style;
}

function readInstances(settings: Settings): number | undefined {
  if (!settings.has('instances')) return undefined;
  return settings.number('instances', 'a whole number of 1 or more', isCount);
}

function readIpv6Subnet(settings: Settings): number {
  const isSubnet = (bits: number): boolean => isCount(bits) && bits <= IPV6_BITS;
  return settings.number('ipv6Subnet', 'a whole number from 1 to 128, such as 56', isSubnet, DEFAULT_IPV6_SUBNET);
}

function isCount(value: number): boolean {
  return Number.isInteger(value) && value >= 1;
}

function readLimits(settings: Settings, option: string): ParsedLimit[] {
  const limits = settings.get(option, []);
  if (!Array.isArray(limits)) return settings.reject(option, 'Give an array: [tokenBucket({ ... })].');
  return limits.map((limit: AnyLimit, i) => parseDefinition(`RateLimitModule ${option}[${i}]`, limit));
}

/** Wraps the app's callback, so that each of its answers is checked. */
function readCredentials(settings: Settings): ModuleSettings['credentials'] {
  const example = 'async () => ({ username, password })';
  const askApp = settings.callback<RateLimitModuleOptions['credentials']>('credentials', example);
  if (!askApp) return undefined;

  return async () => {
    const { username, password } = (await askApp()) ?? {};
    if (typeof password !== 'string') {
      throw new TypeError('"credentials" must give { password } or { username, password }');
    }
    return username ? { username, password } : { password };
  };
}
