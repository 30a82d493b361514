import { BadRequestException } from '@nestjs/common';
import { type Charge, isCost, take } from '../bucket/charge.js';
import type { BucketIds, IpKey } from '../bucket/key.js';
import { type RateLimitContext, withPlan } from '../limit.js';
import { logger } from '../rate-limit.events.js';
import type { RouteLimit } from './routes.js';

/** One request, as a limit's callbacks see it. */
interface Caller {
  readonly req: unknown;
  readonly ctx: RateLimitContext;
  readonly ids: BucketIds;
  /** Who is counted when no `key` says otherwise. */
  readonly address: () => IpKey;
}

/** What a limit asks of a request. */
type Claim = Charge | 'skip' | 'later';

const reported = new WeakSet<RouteLimit>();

/** Runs a limit's callbacks. Unless this is the `last` chance, a limit whose key has no answer waits. */
export async function claim(limit: RouteLimit, caller: Caller, last: boolean): Promise<Claim> {
  try {
    return await runCallbacks(limit, caller, last);
  } catch (error) {
    if (!limit.rule.dryRun) throw error;
    if (!reported.has(limit)) logger.error(`The dry run of "${limit.rule.name}" would have failed a request: ${error}`);
    reported.add(limit);
    return 'skip';
  }
}

async function runCallbacks(limit: RouteLimit, { req, ctx, ids, address }: Caller, last: boolean): Promise<Claim> {
  let key: unknown;
  if (!last) {
    if (limit.afterGuards) return 'later';
    try {
      if (limit.key && isBlank((key = await limit.key(req, ctx)))) return 'later';
    } catch {
      return 'later';
    }
  }
  // Before the last try at the key, so that `skipIf` can leave out the requests on which `key` throws.
  if (limit.skipIf && (await limit.skipIf(req, ctx))) return 'skip';
  if (last && limit.key) key = await limit.key(req, ctx);

  const id = ids.of(limit.rule, isBlank(key) ? address() : key);
  if (id === undefined) throw new BadRequestException('The rate limit key must be one string or number.');
  const cost = typeof limit.cost === 'number' ? limit.cost : await limit.cost(req, ctx);
  if (!isCost(cost)) throw new BadRequestException('The rate limit cost must be a finite number, 0 or more.');
  const rule = limit.plan ? withPlan(limit.rule, await limit.plan(req, ctx)) : limit.rule;
  return take(rule, id, cost);
}

function isBlank(key: unknown): boolean {
  return key === undefined || key === null || key === '';
}
