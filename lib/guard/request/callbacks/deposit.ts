// A limit that waits for the app's guards never sees the requests that they reject. So that passwords cannot be guessed
// for free, a request with a password pays a deposit before the guards. It gets that back, unless they reject it.
import { withPlan } from '../../../config/numbers.js';
import { hasPlan } from '../../../config/parse-limit.js';
import type { Rule } from '../../../core/rule.js';
import { type Caller, demandFor, type LimitDemand } from './callbacks.js';
import type { RouteLimit } from '../route/route-limit.js';
import { type Trial, tryCallback } from './try-callback.js';
import { warnOfNoDeposit } from './warnings.js';

/** @param key Undefined if it is not known before the guards. */
export async function depositFor(limit: RouteLimit, caller: Caller, key: unknown): Promise<LimitDemand | undefined> {
  const id = caller.limiter.idOf(limit.rule, key);
  // A key's count must be judged by that caller's own numbers.
  const rule = id && (await ruleOfKey(limit, caller, key));
  if (rule) return deposit(limit, caller, key, rule);
  // Messages have no address, so one sender's mistakes would lock out all the others.
  if (!caller.hasAddress()) return undefined;

  const byAddress = deposit(limit, caller, caller.address(), await ruleOfStranger(limit, caller));
  // Here the address's count is the caller's own, and we do not know their numbers.
  const isOwnCount = !limit.key || id?.caller === byAddress.id.caller;
  if (isOwnCount && hasPlan(limit)) {
    warnOfNoDeposit(limit);
    return undefined;
  }
  // An override of 0 is not about a caller who turns out to have an override of their own.
  const isShut = caller.limiter.engine.overrides.apply(limit.rule, byAddress.id).capacity === 0;
  return { ...byAddress, ignoresOverrides: isShut };
}

function deposit(limit: RouteLimit, caller: Caller, key: unknown, rule: Rule): LimitDemand {
  // A callback's cost is the client's to choose, so it could make a guess free, or lock its neighbours out.
  const cost = Math.min(typeof limit.cost === 'number' ? limit.cost : 1, rule.maxCost);
  // The guards have rejected it, though a filter may answer with a redirect. A server error says nothing of the password.
  const counts = (status: number): boolean => status < 500 && (limit.counts?.(status) ?? true);
  // A caller whose priority is not known yet may have a right to what is reserved.
  const priority = typeof caller.route.priority === 'function' ? 1 : caller.priority;
  return { ...demandFor(limit, caller, key, cost), rule, counts, priority };
}

/** The numbers of a caller with no user. Another `per` than theirs would drop their use from the address's window. */
async function ruleOfStranger(limit: RouteLimit, caller: Caller): Promise<Rule> {
  if (!hasPlan(limit)) return limit.rule;
  const { value } = await tryPlan(limit, caller, caller.address());
  try {
    const rule = withPlan(limit, value);
    return rule.capacity > 0 ? rule : limit.rule;
  } catch {
    // This plan was not written for callers with no user.
    return limit.rule;
  }
}

/** Undefined if the plan needs the guards. */
async function ruleOfKey(limit: RouteLimit, caller: Caller, key: unknown): Promise<Rule | undefined> {
  if (!hasPlan(limit)) return limit.rule;
  const plan = await tryPlan(limit, caller, key);
  return plan.isFinal ? withPlan(limit, plan.value) : undefined;
}

function tryPlan(limit: RouteLimit, caller: Caller, key: unknown): Trial | Promise<Trial> {
  return tryCallback(limit.plan ?? ((_, ctx) => limit.planByKey!(key, ctx)), caller);
}
