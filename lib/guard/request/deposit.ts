// A limit that waits for the app's guards never sees the requests that they reject. So that passwords cannot be guessed
// for free, a request with a password pays a deposit before the guards. It gets that back, unless they reject it.
import { withPlan } from '../../config/numbers.js';
import { hasPlan } from '../../config/parse-limit.js';
import type { Rule } from '../../core/rule.js';
import { type Caller, demandFor, type LimitDemand } from './callbacks.js';
import type { RouteLimit } from './route-limit.js';
import { tryCallback } from './try-callback.js';

/** @param key Undefined if it is not known before the guards. */
export async function depositFor(limit: RouteLimit, caller: Caller, key: unknown): Promise<LimitDemand | undefined> {
  const isValid = caller.limiter.idOf(limit.rule, key) !== undefined;
  // A key's count must be judged by that caller's own numbers.
  const rule = isValid ? await ruleOfKey(limit, caller, key) : undefined;
  if (rule) return deposit(limit, caller, key, rule);
  // Messages have no address, so one sender's mistakes would lock out all the others.
  if (!caller.hasAddress()) return undefined;

  const byAddress = deposit(limit, caller, caller.address(), limit.rule);
  // An override of 0 is not about a caller who turns out to have an override of their own.
  const isShut = caller.limiter.ledger.overrides.apply(limit.rule, byAddress.id).capacity === 0;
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

/** Undefined if the plan needs the guards. */
async function ruleOfKey(limit: RouteLimit, caller: Caller, key: unknown): Promise<Rule | undefined> {
  if (!hasPlan(limit)) return limit.rule;
  const plan = await tryCallback(limit.plan ?? ((_, ctx) => limit.planByKey!(key, ctx)), caller);
  return plan.isFinal ? withPlan(limit, plan.value) : undefined;
}
