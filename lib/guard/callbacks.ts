import type { AnyRequest, RateLimitContext } from '../config/limit-options.js';
import { withPlan } from '../config/parse-limit.js';
import type { Ids, IpKey, RateLimitKey } from '../core/key.js';
import { type Demand, isCost } from '../core/operation.js';
import { logOnce } from '../limiter/logger.js';
import type { LabelledLimit } from '../transport/headers.js';
import { InvalidInputException } from '../transport/refusal.js';
import { RequestSpy } from './request-spy.js';
import { withoutStack } from './without-stack.js';

/** One request, as a limit's callbacks see it. */
export interface Caller {
  readonly req: AnyRequest;
  readonly ctx: RateLimitContext;
  readonly ids: Ids;
  /** Who is counted when no `key` says otherwise. */
  address(): IpKey;
}

/** What a limit asks of a request, by the answers of its callbacks. */
export interface LimitDemand extends Demand {
  readonly limit: LabelledLimit;
  readonly key: RateLimitKey;
}

/** What the callbacks said before the app's guards. */
export type EarlyAnswer =
  | { readonly type: 'charge'; readonly limit: LabelledLimit; readonly demand: LimitDemand }
  | { readonly type: 'skip'; readonly limit: LabelledLimit }
  /** It needs the guards. If they reject the request, it is counted as `ifRejected`. */
  | {
      readonly type: 'later';
      readonly limit: LabelledLimit;
      readonly ifRejected?: LimitDemand;
      readonly missing?: string;
    };

const FAILED = Symbol('failed');
/** For a key like `req.user.id`: its early answer, when it read one property and gave up. */
const failures = new WeakMap<LabelledLimit, { type: 'later'; limit: LabelledLimit; missing: string }>();

/** The early answer, if the key would only fail again as it has before. To let it throw each time is slow. */
export function recallEarly(limit: LabelledLimit, { req }: Caller): EarlyAnswer | undefined {
  const failure = failures.get(limit);
  return failure && req?.[failure.missing] == null ? failure : undefined;
}

/** Runs the callbacks before the app's guards, and finds out whether they need what the guards will add. */
export async function askEarly(limit: LabelledLimit, caller: Caller): Promise<EarlyAnswer> {
  const spy = new RequestSpy(caller.req, caller.ctx);
  let needsGuards = false;
  /** Gives FAILED if the callback throws, and says in `spy.missing` whether it read what is not there. */
  const ask = async (
    callback: (req: AnyRequest, ctx: RateLimitContext) => unknown,
    ctx = caller.ctx,
  ): Promise<unknown> => {
    spy.missing = undefined;
    const answer = await attempt(() => callback(spy.req, ctx));
    needsGuards ||= answer === FAILED || spy.missing !== undefined;
    return answer;
  };

  let key = limit.key ? await ask(limit.key) : caller.address();
  if (key === FAILED || isBlank(key)) {
    const later = { type: 'later', limit, missing: spy.missing } as const;
    if (spy.reads === 1 && spy.missing && !spy.endedAtInput) failures.set(limit, { ...later, missing: spy.missing });
    // A client must not get free guesses by leaving out what the key reads.
    return spy.endedAtInput ? { ...later, ifRejected: ifRejected(limit, caller, caller.address(), limit.cost) } : later;
  }
  if (needsGuards) key = caller.address();
  if (limit.skipIf && isTrue(await ask(limit.skipIf)) && spy.missing === undefined) return { type: 'skip', limit };
  const cost = typeof limit.cost === 'number' ? limit.cost : await ask(limit.cost);
  // It may come from something that we cannot watch. If it is still no cost after the guards, the request fails then.
  needsGuards ||= !isCost(cost);
  if (limit.plan && !needsGuards) {
    // A plan may look something up, so it is stopped before that if it will have to run again.
    spy.stops = true;
    const plan = await ask(limit.plan, spy.strictContext);
    if (!needsGuards)
      return { type: 'charge', limit, demand: { ...demandFor(limit, caller, key, cost), rule: withPlan(limit, plan) } };
  }
  if (!needsGuards) return { type: 'charge', limit, demand: demandFor(limit, caller, key, cost) };
  return { type: 'later', limit, ifRejected: ifRejected(limit, caller, key, cost) };
}

function ifRejected(limit: LabelledLimit, caller: Caller, key: unknown, cost: unknown): LimitDemand {
  return demandFor(limit, caller, key, isCost(cost) && (cost > 0 || limit.cost === 0) ? cost : 1);
}

/** Runs the callbacks for the last time. Gives the early demand itself if nothing has changed, or undefined to skip. */
export async function askFinally(
  limit: LabelledLimit,
  caller: Caller,
  early?: EarlyAnswer,
): Promise<LimitDemand | undefined> {
  const { req, ctx } = caller;
  const before = early?.type === 'charge' ? early.demand : undefined;
  // Before the key, so that `skipIf` can leave out the requests on which `key` throws.
  if (limit.skipIf && (await limit.skipIf(req, ctx))) return undefined;
  let key: unknown = limit.key ? limit.key(req, ctx) : before?.key;
  if (isPromise(key)) key = await key;
  if (isBlank(key)) {
    if (limit.key && (req?.user ?? req?.[(early?.type === 'later' && early.missing) || 'user']) != null)
      warnOfBlankKey(limit);
    key = caller.address();
  }
  const cost = typeof limit.cost === 'number' ? limit.cost : await limit.cost(req, ctx);
  if (before && before.key === key && before.cost === cost) return before;

  const demand = demandFor(limit, caller, key, cost);
  if (before?.id === demand.id) return before.cost === cost ? before : { ...demand, rule: before.rule };
  return limit.plan ? { ...demand, rule: withPlan(limit, await limit.plan(req, ctx)) } : demand;
}

/** A dry run never fails a request. */
export function unlessDryRun<T>(limit: LabelledLimit, answer: Promise<T>, instead: T): Promise<T> {
  if (!limit.rule.dryRun) return answer;
  return answer.catch((error) => {
    logOnce(
      'error',
      limit.rule,
      'dry run',
      `The dry run of "${limit.rule.name}" would have failed a request: ${error}`,
    );
    return instead;
  });
}

export function demandFor(
  limit: LabelledLimit,
  { ids }: Pick<Caller, 'ids'>,
  key: unknown,
  cost: unknown,
): LimitDemand {
  const id = ids.of(limit.rule.tag, key);
  if (id === undefined) throw new InvalidInputException('The rate limit key must be one string or number.');
  if (!isCost(cost)) throw new InvalidInputException('The rate limit cost must be a finite number, 0 or more.');
  return { limit, key: key as RateLimitKey, rule: limit.rule, id, cost };
}

/** Before the guards, a callback that reads `req.user.id` throws, and nobody will see that error. */
function attempt(call: () => unknown): unknown {
  try {
    const answer = withoutStack(call);
    return isPromise(answer) ? Promise.resolve(answer).catch(() => FAILED) : answer;
  } catch {
    return FAILED;
  }
}

function warnOfBlankKey({ rule, place }: LabelledLimit): void {
  const message = `${place}: "key" gave no value after the guards, so the address is counted. Check the property that it reads.`;
  logOnce('warn', rule, 'blank key', message);
}

function isPromise(answer: unknown): answer is PromiseLike<unknown> {
  return typeof (answer as PromiseLike<unknown> | undefined)?.then === 'function';
}

function isTrue(answer: unknown): boolean {
  return answer !== FAILED && Boolean(answer);
}

function isBlank(key: unknown): boolean {
  return key === undefined || key === null || key === '';
}
