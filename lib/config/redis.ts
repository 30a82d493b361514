import { type Cluster, Redis, type RedisOptions } from 'ioredis';

/** An ioredis `Redis` or `Cluster`. Described by its shape, as the types of two ioredis copies do not mix. */
export interface RedisClient {
  readonly isCluster: boolean;
  duplicate(): unknown;
}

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
  // ioredis turns TLS on only for a scheme in lower case.
  const url = text.includes('://') ? text.replace(/^\w+/, (scheme) => scheme.toLowerCase()) : `redis://${text}`;
  const host = /^rediss?:/.test(url) && URL.canParse(url) && new URL(url).hostname;
  if (host && host !== 'undefined' && !/^\d+$/.test(host)) return url;
  return reject('is not a URL like redis://user:password@host:6379. Percent-encode symbols in the password');
}

/** ioredis would take each of these mistakes for localhost. */
function readOptions(options: RedisOptions): RedisOptions {
  if ('url' in options) reject('has a "url", which ioredis ignores. Give the URL itself: redis: url');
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
