// Runs a limit's callbacks for the last time, on the real request: `skipIf`, `key`, `cost`, and then the plan.
import { withPlan } from '../../../config/numbers.js';
import { hasPlan } from '../../../config/parse-limit.js';
import { isSameId } from '../../../core/id.js';
import type { RequestState } from '../request-state.js';
import { type EarlyAnswer, isBlank, isPromise, type LimitDemand, trialDemandOf } from './answers.js';
import { demandFor } from './demand.js';
import { costThatFits, withFallbacks } from './fallbacks.js';
import { reportFailedDryRun, warnOfBlankKey, warnOfUnreadBody } from './warnings.js';

/** Undefined if `skipIf` leaves the request out. It is the very demand of the trial, if nothing has changed since. */
type Answer = LimitDemand | undefined;

/** It gives no promise in the usual case: a limit whose only callback, if it has any, is a key that answers at once. */
export function askFinally(early: EarlyAnswer, request: RequestState): Answer | Promise<Answer> {
  if (request.route.transport.events) return askForEvent(early, request);
  if (early.limit.rule.dryRun) return askForDryRun(early, request);
  return ask(early, request);
}

/** An event never fails: see fallbacks.ts. */
async function askForEvent(early: EarlyAnswer, request: RequestState): Promise<Answer> {
  const { limit } = early;
  const { limiter } = request;
  const demand = await ask({ ...early, limit: withFallbacks(limit, limiter) }, request);
  if (!demand || limit.dropsEvents || limit.rule.dryRun) return demand;

  await limiter.engine.open();
  const ruleInForce = limiter.engine.overrides.apply(demand.rule, demand.id);
  return { ...demand, cost: costThatFits(limit, ruleInForce, demand) };
}

/** A dry run never fails a request. */
async function askForDryRun(early: EarlyAnswer, request: RequestState): Promise<Answer> {
  try {
    return await ask(early, request);
  } catch (error) {
    reportFailedDryRun(early.limit, error);
    return trialDemandOf(early);
  }
}

function ask(early: EarlyAnswer, request: RequestState): Answer | Promise<Answer> {
  return early.limit.skipIf ? askUnlessSkipped(early, request) : askForDemand(early, request);
}

/** `skipIf` comes before the key, so that it can leave out the requests on which `key` throws. */
async function askUnlessSkipped(early: EarlyAnswer, request: RequestState): Promise<Answer> {
  const isSkipped = await early.limit.skipIf!(request.req, request.ctx);
  return isSkipped ? undefined : askForDemand(early, request);
}

function askForDemand(early: EarlyAnswer, request: RequestState): LimitDemand | Promise<LimitDemand> {
  const { limit } = early;
  const givenKey: unknown = limit.key?.(request.req, request.ctx);
  const hasMoreToAsk = isPromise(givenKey) || typeof limit.cost !== 'number' || hasPlan(limit);
  if (hasMoreToAsk) return askForCostAndPlan(early, request, givenKey);
  return demandOf(early, request, keyOrAddress(early, request, givenKey), limit.cost);
}

async function askForCostAndPlan(early: EarlyAnswer, request: RequestState, givenKey: unknown): Promise<LimitDemand> {
  const { limit } = early;
  const { req, ctx } = request;
  const key = keyOrAddress(early, request, await givenKey);
  const cost = typeof limit.cost === 'number' ? limit.cost : await limit.cost(req, ctx);
  const demand = demandOf(early, request, key, cost);
  // A trial charges no limit that has a plan, so we never replace its demand below.
  if (!hasPlan(limit)) return demand;

  const plan = limit.plan ? await limit.plan(req, ctx) : await limit.planByKey!(key, ctx);
  return { ...demand, rule: withPlan(limit, plan) };
}

function demandOf(early: EarlyAnswer, request: RequestState, key: unknown, cost: unknown): LimitDemand {
  const charged = trialDemandOf(early);
  if (!charged || charged.cost !== cost) return demandFor(early.limit, request, key, cost);
  if (charged.key === key) return charged;

  // Two keys can be different objects, and still stand for one caller.
  const demand = demandFor(early.limit, request, key, cost);
  return isSameId(charged.id, demand.id) ? charged : demand;
}

function keyOrAddress(early: EarlyAnswer, request: RequestState, givenKey: unknown): unknown {
  if (!isBlank(givenKey)) return givenKey;
  if (early.limit.key) explainBlankKey(early, request);
  return request.address;
}

/** A key may be blank on purpose, as `req.user?.id` is for an anonymous caller. So we warn only if there is a user. */
function explainBlankKey(early: EarlyAnswer, request: RequestState): void {
  const { req, route, args } = request;
  const { missing = 'user', readsBody = true } = early.type === 'postponed' ? early : {};
  const user: unknown = req?.user ?? req?.[missing];
  if (readsBody && route.transport.input?.hasUnreadBody?.(args)) warnOfUnreadBody(early.limit);
  else if (user !== undefined && user !== null) warnOfBlankKey(early.limit);
}
