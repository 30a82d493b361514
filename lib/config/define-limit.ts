import type { BucketRule } from '../core/bucket.js';
import { KINDS } from './kinds.js';
import type {
  AnyRequest,
  ConcurrencyDefinition,
  ConcurrencyLimitOptions,
  LeakyBucketOptions,
  Limit,
  LimitKind,
  QuotaDefinition,
  QuotaOptions,
  TokenBucketOptions,
} from './limit-options.js';
import { parseLimit } from './parse-limit.js';

type Named<Options> = Options & { name: string };

/** A limit that allows bursts of `capacity`, then `rate` every `per`. */
export function tokenBucket<Req = AnyRequest>(options: Named<TokenBucketOptions<Req>>): Limit<Req> {
  return define('token', options);
}

/** A limit that queues up to `capacity`, and lets them out evenly, `rate` every `per`. */
export function leakyBucket<Req = AnyRequest>(options: Named<LeakyBucketOptions<Req>>): Limit<Req> {
  return define('leaky', options);
}

/** A limit of `capacity` in each calendar period. */
export function quota<Req = AnyRequest>(options: Named<QuotaOptions<Req>>): QuotaDefinition<Req> {
  return define('quota', options);
}

/** A limit of `capacity` running at once. */
export function concurrencyLimit<Req = AnyRequest>(
  options: Named<ConcurrencyLimitOptions<Req>>,
): ConcurrencyDefinition<Req> {
  return define('concurrency', options);
}

function define<Definition>(kind: LimitKind, options: { name: string }): Definition {
  const { rule } = parseLimit(`${KINDS[kind].factory}(${JSON.stringify(options?.name) ?? ''})`, kind, options);
  const rate = rule.algorithm === 'bucket' && { per: (options as Limit).per ?? '1s', rate: (rule as BucketRule).rate };
  return Object.freeze({ ...options, ...rate, kind, name: rule.name, capacity: rule.capacity }) as Definition;
}
