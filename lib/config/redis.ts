// Reads the `redis` option. ioredis takes many mistakes for localhost, so we look for them first.
import { type Cluster, Redis, type RedisOptions } from 'ioredis';

/** An ioredis `Redis` or `Cluster`. Described by its shape, as the types of two ioredis copies do not mix. */
export interface RedisClient {
  readonly isCluster: boolean;
  duplicate(): unknown;
}

/** A new client shows us the names of all the other options of ioredis. */
const OPTIONS_WITHOUT_DEFAULT: (keyof RedisOptions)[] = [
  'path',
  'tls',
  'Connector',
  'commandTimeout',
  'socketTimeout',
  'blockingTimeout',
  'monitor',
  'offlineQueue',
  'commandQueue',
  'scripts',
  'showFriendlyErrorStack',
  'sentinelUsername',
  'sentinelPassword',
  'sentinelTLS',
  'sentinelCommandTimeout',
  'preferredSlaves',
];

/** Gives a client that we never connect. We only copy its address and credentials for our own connections. */
export function readRedisTarget(redis: unknown): Redis | Cluster {
  const given = typeof redis === 'string' ? redis.trim() : redis;
  // In a template string, an unset variable becomes the text "undefined".
  if (!given || given === 'undefined') {
    reject('is empty. Is an environment variable unset? To use the memory store, leave the option out');
  }

  if (typeof given === 'string') return new Redis(readUrl(given), { lazyConnect: true });
  if (typeof given !== 'object' || Array.isArray(given)) reject('must be a URL, ioredis options, or an ioredis client');

  const isClient = 'duplicate' in given;
  if (!isClient) return new Redis({ ...readOptions(given), lazyConnect: true });
  if (!('isCluster' in given)) reject('is a client of another library. Give its URL, or an ioredis client');
  return given as Redis | Cluster;
}

function readUrl(text: string): string {
  const isSocketPath = text.startsWith('/');
  if (isSocketPath) return text;

  const { scheme = 'redis', rest } = /^(?:(?<scheme>[\w+-]+):\/\/)?(?<rest>.*)/s.exec(text)!.groups!;
  // ioredis turns TLS on only for a scheme in lower case, and knows Valkey only as Redis.
  const url = `${scheme.toLowerCase().replace('valkey', 'redis')}://${rest}`;
  if (!/^rediss?:/.test(url)) reject(`has the scheme ${scheme}://. Use redis://, or rediss:// for TLS`);
  if (!hasHost(url))
    reject('is not a URL like redis://user:password@host:6379. Percent-encode symbols in the password');
  return url;
}

function hasHost(url: string): boolean {
  if (!URL.canParse(url)) return false;

  const { hostname } = new URL(url);
  const isOnlyPort = /^\d+$/.test(hostname);
  return hostname !== '' && hostname !== 'undefined' && !isOnlyPort;
}

function readOptions(options: RedisOptions): RedisOptions {
  if ('url' in options) reject('has a "url", which ioredis ignores. Give the URL itself: redis: url');

  const known = [...Object.keys(new Redis({ lazyConnect: true }).options), ...OPTIONS_WITHOUT_DEFAULT];
  const given = Object.keys(options).filter((name) => options[name as keyof RedisOptions] !== undefined);
  const unknown = given.find((name) => !known.includes(name));
  if (unknown !== undefined) {
    reject(
      `has the option "${unknown}", which ioredis ignores. Give a URL, or { host, port }. ` +
        'For a Cluster, give new Cluster(nodes) from ioredis',
    );
  }

  const hasEmptyHost = 'host' in options && !options.host;
  if (given.length === 0 || hasEmptyHost) reject('has no host. Is an environment variable unset?');

  const isPortValid = options.port === undefined || Number(options.port) > 0;
  if (!isPortValid) reject('has a port that is not a number above 0');
  return options;
}

/** The value is never shown, as it may hold a password. */
function reject(problem: string): never {
  const fullStop = problem.endsWith('?') ? '' : '.';
  throw new TypeError(`RateLimitModule: "redis" ${problem}${fullStop}`);
}
