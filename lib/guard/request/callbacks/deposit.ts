// A limit that waits for the app's guards never sees the requests that they reject. So that passwords cannot be guessed
// for free, a request with a password pays a deposit before the guards. It gets that back, unless they reject it.
import { HttpStatus } from '@nestjs/common';
import { withPlan } from '../../../config/numbers.js';
import { hasPlan } from '../../../config/parse-limit.js';
import type { Rule } from '../../../core/rule.js';
import type { RequestState } from '../request-state.js';
import type { RouteLimit } from '../route/route-limit.js';
import type { LimitDemand } from './answers.js';
import { demandFor } from './demand.js';
import { type Trial, tryCallback } from './try-callback.js';
import { warnOfNoDeposit } from './warnings.js';

/**
 * The deposit is counted by the key if we know that and its numbers, and else by the address.
 * @param key Undefined if it is not known before the guards.
 */
export async function depositFor(
  limit: RouteLimit,
  request: RequestState,
  key: unknown,
): Promise<LimitDemand | undefined> {
  const { limiter } = request;
  const idOfKey = limiter.idOf(limit.rule, key);
  // A key's count must be judged by that caller's own numbers.
  const rule = idOfKey && (await ruleOfKey(limit, request, key));
  if (rule) return deposit(limit, request, key, rule);

  // Messages have no address, so one sender's mistakes would lock out all the others.
  if (!request.hasAddress) return undefined;

  // If the address's count is the caller's own, it needs their numbers, which we do not know.
  const idOfAddress = limiter.idOf(limit.rule, request.address, limit.counter)!;
  const isOwnCount = !limit.key || idOfKey?.caller === idOfAddress.caller;
  if (isOwnCount && hasPlan(limit)) {
    warnOfNoDeposit(limit);
    return undefined;
  }

  const byAddress = deposit(limit, request, request.address, await ruleOfStranger(limit, request));
  await limiter.engine.open();
  // An override of 0 for everyone must not refuse a caller who turns out to have an override of their own.
  const { hasNoCapacity } = limiter.engine.overrides.apply(limit.rule, idOfAddress);
  return { ...byAddress, ignoresOverrides: hasNoCapacity };
}

function deposit(limit: RouteLimit, request: RequestState, key: unknown, rule: Rule): LimitDemand {
  // A callback's cost is the client's to choose, so it could make a guess free, or lock its neighbours out.
  const declaredCost = typeof limit.cost === 'number' ? limit.cost : 1;
  const cost = Math.min(declaredCost, rule.maxCost);
  // A caller whose priority is not known yet may have a right to what is reserved.
  const priority = typeof request.route.priority === 'function' ? 1 : request.priority;
  const counts = (status: number): boolean => keepsDeposit(limit, status);
  return { ...demandFor(limit, request, key, cost), rule, counts, priority };
}

/**
 * A deposit that is still there at the end belongs to a request that the guards have rejected, though a filter may
 * answer with a redirect. But a server error says nothing of the password.
 */
function keepsDeposit(limit: RouteLimit, status: number): boolean {
  if (status >= HttpStatus.INTERNAL_SERVER_ERROR) return false;
  return limit.counts?.(status) ?? true;
}

/** The numbers of a caller with no user. Another `per` than theirs would drop their use from the address's window. */
async function ruleOfStranger(limit: RouteLimit, request: RequestState): Promise<Rule> {
  if (!hasPlan(limit)) return limit.rule;
  const plan = await tryPlan(limit, request, request.address);
  try {
    const rule = withPlan(limit, plan.value);
    return rule.hasNoCapacity ? limit.rule : rule;
  } catch {
    // This plan was not written for callers with no user.
    return limit.rule;
  }
}

/** Undefined if the plan needs the guards. */
async function ruleOfKey(limit: RouteLimit, request: RequestState, key: unknown): Promise<Rule | undefined> {
  if (!hasPlan(limit)) return limit.rule;
  const plan = await tryPlan(limit, request, key);
  return plan.isFinal ? withPlan(limit, plan.value) : undefined;
}

function tryPlan(limit: RouteLimit, request: RequestState, key: unknown): Promise<Trial> {
  if (limit.plan) return tryCallback(limit.plan, request);
  return tryCallback((_, ctx) => limit.planByKey!(key, ctx), request);
}
