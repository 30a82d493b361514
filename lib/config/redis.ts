import { type Cluster, Redis, type RedisOptions } from 'ioredis';

/** An ioredis `Redis` or `Cluster`. Described by its shape, as the types of two ioredis copies do not mix. */
export interface RedisClient {
  readonly isCluster: boolean;
  duplicate(): unknown;
}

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

/** Reads the `redis` option into a client that we never connect: it lends its address and credentials. */
export function readRedisTarget(redis: unknown): Redis | Cluster {
  const given = typeof redis === 'string' ? redis.trim() : redis;
  if (!given || given === 'undefined') {
    reject('is empty. Is an environment variable unset? To use the memory store, leave the option out');
  }
  if (typeof given === 'string') return new Redis(readUrl(given), { lazyConnect: true });
  if (typeof given !== 'object' || Array.isArray(given)) reject('must be a URL, ioredis options, or an ioredis client');
  if (!('duplicate' in given)) return new Redis({ ...readOptions(given), lazyConnect: true });
  if (!('isCluster' in given)) reject('is a client of another library. Give its URL, or an ioredis client');
  return given as Redis | Cluster;
}

function readUrl(text: string): string {
  if (text.startsWith('/')) return text;
  // ioredis turns TLS on only for a scheme in lower case, and knows Valkey only as Redis.
  const [, scheme = 'redis', rest] = /^(?:([\w+-]+):\/\/)?(.*)/s.exec(text)!;
  const url = `${scheme.toLowerCase().replace('valkey', 'redis')}://${rest}`;
  if (!/^rediss?:/.test(url)) reject(`has the scheme ${scheme}://. Use redis://, or rediss:// for TLS`);
  const host = URL.canParse(url) && new URL(url).hostname;
  if (host && host !== 'undefined' && !/^\d+$/.test(host)) return url;
  return reject('is not a URL like redis://user:password@host:6379. Percent-encode symbols in the password');
}

/** ioredis would take each of these mistakes for localhost. */
function readOptions(options: RedisOptions): RedisOptions {
  if ('url' in options) reject('has a "url", which ioredis ignores. Give the URL itself: redis: url');
  const known = [...Object.keys(new Redis({ lazyConnect: true }).options), ...OPTIONS_WITHOUT_DEFAULT];
  const unknown = Object.entries(options).find(([name, value]) => value !== undefined && !known.includes(name));
  if (unknown) {
    reject(
      `has the option "${unknown[0]}", which ioredis ignores. Give a URL, or { host, port }. ` +
        'For a Cluster, give new Cluster(nodes) from ioredis',
    );
  }
  if (Object.values(options).every((value) => value === undefined) || ('host' in options && !options.host)) {
    reject('has no host. Is an environment variable unset?');
  }
  if (options.port !== undefined && !(Number(options.port) > 0)) reject('has a port that is not a number above 0');
  return options;
}

/** The value is never shown, as it may hold a password. */
function reject(problem: string): never {
  throw new TypeError(`RateLimitModule: "redis" ${problem}${problem.endsWith('?') ? '' : '.'}`);
}
