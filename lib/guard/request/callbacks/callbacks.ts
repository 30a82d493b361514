import { withPlan } from '../../../config/numbers.js';
import { hasPlan } from '../../../config/parse-limit.js';
import { isSameId } from '../../../core/id.js';
import type { IpKey, RateLimitKey } from '../../../core/key.js';
import { type Demand, isCost } from '../../../core/operation.js';
import type { AnyRequest, RateLimitContext } from '../../../kinds/options.js';
import type { Limiter } from '../../../limiter/limiter.js';
import { escaped, logOnce } from '../../../limiter/logger.js';
import type { Args } from '../../nest.js';
import { costThatFits, withFallbacks } from './fallbacks.js';
import { InvalidInputException } from './invalid-input.exception.js';
import type { RouteLimit } from '../route/route-limit.js';
import type { Route } from '../route/route.js';
import { warnOfBlankKey, warnOfUnreadBody } from './warnings.js';

/** One request, as a limit's callbacks see it. */
export interface Caller {
  readonly args: Args;
  readonly req: AnyRequest;
  readonly ctx: RateLimitContext;
  readonly limiter: Limiter;
  /** 0 until a callback has given it. */
  readonly priority: number;
  readonly route: Route;
  /** Who is counted when no `key` says otherwise. */
  address(): IpKey;
  hasAddress(): boolean;
}

/** What a limit asks of a request, by the answers of its callbacks. */
export interface LimitDemand extends Demand {
  readonly limit: RouteLimit;
}

/** What the callbacks said before the app's guards. */
export type EarlyAnswer =
  /** They are not asked again. Without a demand, the limit is skipped. */
  | { readonly type: 'final'; readonly limit: RouteLimit; readonly demand: LimitDemand | undefined }
  | { readonly type: 'charge'; readonly limit: RouteLimit; readonly demand: LimitDemand }
  | { readonly type: 'skip'; readonly limit: RouteLimit }
  | Postponed;

/** The limit needs the guards. */
interface Postponed {
  readonly type: 'later';
  readonly limit: RouteLimit;
  readonly deposit?: LimitDemand;
  /** What its key looked for. */
  readonly missing?: string;
  /** Whether its key looked at the body. Undefined if the key has not been tried. */
  readonly readsBody?: boolean;
}

export function postponed(limit: RouteLimit): EarlyAnswer {
  return { type: 'later', limit };
}

/** Runs the callbacks for the last time. Gives the early demand itself if nothing has changed, or undefined to skip. */
export function askFinally(early: EarlyAnswer, caller: Caller): Promise<LimitDemand | undefined> {
  const before = early.type === 'charge' ? early.demand : undefined;
  if (caller.route.transport.events) return askForEvent(early, caller, before);
  return unlessDryRun(early.limit, runCallbacks(early, caller, before), before);
}

async function askForEvent(early: EarlyAnswer, caller: Caller, before?: LimitDemand): Promise<LimitDemand | undefined> {
  const { limit } = early;
  const demand = await runCallbacks({ ...early, limit: withFallbacks(limit) }, caller, before);
  if (!demand || limit.dropsEvents || limit.rule.dryRun) return demand;
  const rule = caller.limiter.engine.overrides.apply(demand.rule, demand.id);
  return { ...demand, cost: costThatFits(limit, rule, demand) };
}

async function runCallbacks(
  early: EarlyAnswer,
  caller: Caller,
  before?: LimitDemand,
): Promise<LimitDemand | undefined> {
  const { limit } = early;
  const { req, ctx } = caller;
  // Before the key, so that `skipIf` can leave out the requests on which `key` throws.
  if (limit.skipIf && (await limit.skipIf(req, ctx))) return undefined;
  let key: unknown = limit.key ? limit.key(req, ctx) : before?.key;
  if (isPromise(key)) key = await key;
  if (isBlank(key)) {
    if (limit.key) explainBlankKey(early, caller);
    key = caller.address();
  }
  const cost = typeof limit.cost === 'number' ? limit.cost : await limit.cost(req, ctx);
  if (before && before.key === key && before.cost === cost) return before;

  const demand = demandFor(limit, caller, key, cost);
  if (before && isSameId(before.id, demand.id) && before.cost === cost) return before;
  if (!hasPlan(limit)) return demand;
  return { ...demand, rule: withPlan(limit, await (limit.plan ? limit.plan(req, ctx) : limit.planByKey!(key, ctx))) };
}

/** A dry run never fails a request. */
export function unlessDryRun<T>(limit: RouteLimit, answer: Promise<T>, instead: T): Promise<T> {
  if (!limit.rule.dryRun) return answer;
  return answer.catch((error) => {
    logOnce(
      'error',
      limit.rule,
      'dry run',
      `The dry run of "${limit.rule.name}" would have failed a request: ${escaped(error)}`,
    );
    return instead;
  });
}

export function demandFor(limit: RouteLimit, { limiter, priority }: Caller, key: unknown, cost: unknown): LimitDemand {
  const id = limiter.idOf(limit.rule, key, limit.counter);
  if (id === undefined) throw new InvalidInputException('The rate limit key must be one string or number.');
  if (!isCost(cost)) throw new InvalidInputException('The rate limit cost must be a finite number, 0 or more.');
  return { limit, key: key as RateLimitKey, rule: limit.rule, id, cost, priority, counts: limit.counts };
}

/** A key may be blank on purpose, as `req.user?.id` is for an anonymous caller. */
function explainBlankKey(early: EarlyAnswer, caller: Caller): void {
  const { missing = 'user', readsBody = true } = early.type === 'later' ? early : {};
  if (readsBody && warnOfUnreadBody(early.limit, caller)) return;
  if ((caller.req?.user ?? caller.req?.[missing]) != null) warnOfBlankKey(early.limit);
}

export function isPromise(answer: unknown): answer is PromiseLike<unknown> {
  return typeof (answer as PromiseLike<unknown> | undefined)?.then === 'function';
}

export function isBlank(key: unknown): boolean {
  return key === undefined || key === null || key === '';
}
