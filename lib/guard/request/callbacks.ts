import { BadRequestException } from '@nestjs/common';
import { withPlan } from '../../config/numbers.js';
import { hasPlan } from '../../config/parse-limit.js';
import { isSameId } from '../../core/id.js';
import type { IpKey, RateLimitKey } from '../../core/key.js';
import { type Demand, isCost } from '../../core/operation.js';
import type { AnyRequest, RateLimitContext } from '../../kinds/options.js';
import type { Limiter } from '../../limiter/limiter.js';
import { escaped, logOnce } from '../../limiter/logger.js';
import { costThatFits, withFallbacks } from './fallbacks.js';
import type { LabelledLimit } from './headers.js';
import { RequestSpy } from './request-spy.js';
import { needsPriority, type Route } from './route.js';

/** A request whose key or cost is not valid. */
export class InvalidInputException extends BadRequestException {}

/** One request, as a limit's callbacks see it. */
export interface Caller {
  readonly req: AnyRequest;
  readonly ctx: RateLimitContext;
  readonly limiter: Limiter;
  /** 0 until a callback has given it. */
  readonly priority: number;
  readonly route: Route;
  /** Who is counted when no `key` says otherwise. */
  address(): IpKey;
}

/** What a limit asks of a request, by the answers of its callbacks. */
export interface LimitDemand extends Demand {
  readonly limit: LabelledLimit;
}

/** What the callbacks said before the app's guards. */
export type EarlyAnswer =
  | { readonly type: 'charge'; readonly limit: LabelledLimit; readonly demand: LimitDemand }
  | { readonly type: 'skip'; readonly limit: LabelledLimit }
  /** It needs the guards. `missing` is what its key looked for. */
  | { readonly type: 'later'; readonly limit: LabelledLimit; readonly guess?: Guess; readonly missing?: string };

/** How a request is counted if the guards reject it: see guesses.ts. Without a key, it is by address. */
interface Guess {
  readonly key: RateLimitKey | undefined;
  readonly cost: number;
}

/** One callback's answer before the guards. */
interface Trial {
  /** Undefined if it threw. */
  readonly value: unknown;
  /** False if it threw, or read what the guards may add. */
  readonly isFinal: boolean;
  readonly spy?: RequestSpy;
}

/** For a key that begins by reading what the guards add, such as `user`: that property. */
const firstReads = new WeakMap<LabelledLimit, string>();

export function postponed(limit: LabelledLimit): EarlyAnswer {
  return { type: 'later', limit };
}

/** The early answer, if it is known without calling the callbacks. */
export function withoutTrial(limit: LabelledLimit, { req }: Caller, mayGuess: boolean): EarlyAnswer | undefined {
  if (limit.afterGuards) return postponed(limit);
  // A fast path. Without a password, it only matters that the key needs the guards, and to call it is slow.
  const missing = mayGuess ? undefined : firstReads.get(limit);
  return missing && req?.[missing] == null ? { type: 'later', limit, missing } : undefined;
}

/** Runs the callbacks before the app's guards, and finds out whether they need what the guards will add. */
export function askEarly(limit: LabelledLimit, caller: Caller): Promise<EarlyAnswer> {
  const answer = tryCallbacks(limit, caller);
  // After the guards, an event has a fallback for a key that is not valid.
  if (caller.route.transport.waitsAlways) return answer.catch(() => postponed(limit));
  return unlessDryRun(limit, answer, postponed(limit));
}

async function tryCallbacks(limit: LabelledLimit, caller: Caller): Promise<EarlyAnswer> {
  const key = await tryEarly(limit.key ?? caller.address(), caller);
  const missing = key.spy?.missing;
  if (key.spy?.beganWithMissing) firstReads.set(limit, missing!);
  // A key like `req.user.id` has nobody to count yet. But a client must not get free guesses by breaking the key.
  if (isBlank(key.value) && missing && !key.spy.mayFailOnInput) return { type: 'later', limit, missing };

  const skip = limit.skipIf && (await tryEarly(limit.skipIf, caller));
  if (skip?.isFinal && skip.value) return { type: 'skip', limit };
  const cost = await tryEarly(limit.cost, caller);
  const knowsCaller = key.isFinal && !isBlank(key.value) && skip?.isFinal !== false;
  // A cost may come from something that we cannot watch. If it is still no cost after the guards, the request fails.
  if (
    knowsCaller &&
    cost.isFinal &&
    isCost(cost.value) &&
    !hasPlan(limit) &&
    !needsPriority(limit, caller.route.priority)
  ) {
    return { type: 'charge', limit, demand: demandFor(limit, caller, key.value, cost.value) };
  }
  const guess = {
    key: knowsCaller ? (key.value as RateLimitKey) : undefined,
    cost: isCost(cost.value) && (cost.value > 0 || limit.cost === 0) ? cost.value : 1,
  };
  return { type: 'later', limit, guess, missing };
}

/** @param option A callback, or the value that stands in its place. */
function tryEarly(option: unknown, { req, ctx }: Caller): Trial | Promise<Trial> {
  if (typeof option !== 'function') return { value: option, isFinal: true };
  const spy = new RequestSpy(req, ctx);
  const answered = (value: unknown): Trial => ({ value, isFinal: spy.missing === undefined, spy });
  const failed = (): Trial => ({ value: undefined, isFinal: false, spy });
  try {
    const answer: unknown = option(spy.req, spy.ctx);
    return isPromise(answer) ? Promise.resolve(answer).then(answered, failed) : answered(answer);
  } catch {
    return failed();
  }
}

/** Runs the callbacks for the last time. Gives the early demand itself if nothing has changed, or undefined to skip. */
export function askFinally(early: EarlyAnswer, caller: Caller): Promise<LimitDemand | undefined> {
  const before = early.type === 'charge' ? early.demand : undefined;
  if (caller.route.transport.waitsAlways) return askForEvent(early, caller, before);
  return unlessDryRun(early.limit, runCallbacks(early, caller, before), before);
}

async function askForEvent(early: EarlyAnswer, caller: Caller, before?: LimitDemand): Promise<LimitDemand | undefined> {
  const { limit } = early;
  const demand = await runCallbacks({ ...early, limit: withFallbacks(limit) }, caller, before);
  if (!demand || limit.dropsEvents || limit.rule.dryRun) return demand;
  const rule = caller.limiter.ledger.overrides.apply(demand.rule, demand.id);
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
    if (limit.key && (req?.user ?? req?.[(early.type === 'later' && early.missing) || 'user']) != null)
      warnOfBlankKey(limit);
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
function unlessDryRun<T>(limit: LabelledLimit, answer: Promise<T>, instead: T): Promise<T> {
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

function demandFor(limit: LabelledLimit, { limiter, priority }: Caller, key: unknown, cost: unknown): LimitDemand {
  const id = limiter.idOf(limit.rule, key);
  if (id === undefined) throw new InvalidInputException('The rate limit key must be one string or number.');
  if (!isCost(cost)) throw new InvalidInputException('The rate limit cost must be a finite number, 0 or more.');
  return { limit, key: key as RateLimitKey, rule: limit.rule, id, cost, priority, counts: limit.counts };
}

/** The callbacks read something that we could not watch, and their early answer was wrong. */
export function warnOfChangedAnswer({ rule, place }: LabelledLimit): void {
  const message =
    `${place}: its callbacks gave other answers after the guards than before them. We moved the charge, ` +
    'but until then callers share a count and can be refused by mistake. Set "afterGuards: true" on this limit.';
  logOnce('warn', rule, 'changed answer', message);
}

function warnOfBlankKey({ rule, place }: LabelledLimit): void {
  const message = `${place}: "key" gave no value after the guards, so the address is counted. Check the property that it reads.`;
  logOnce('warn', rule, 'blank key', message);
}

function isPromise(answer: unknown): answer is PromiseLike<unknown> {
  return typeof (answer as PromiseLike<unknown> | undefined)?.then === 'function';
}

function isBlank(key: unknown): boolean {
  return key === undefined || key === null || key === '';
}
