// An event has no sender to refuse, and to fail it would lose it or stall its consumer. So each callback that fails has
// a fallback, and the event is limited all the same.
import { withPlan } from '../../../config/numbers.js';
import type { ParsedPriority } from '../../../config/priority.js';
import { IpKey, textOf } from '../../../core/key.js';
import { ceilingOf, type Demand, isCost, NEVER } from '../../../core/operation.js';
import type { Rule } from '../../../core/rule.js';
import { escaped, logOnce } from '../../../limiter/logger.js';
import type { Args } from '../../nest.js';
import type { RouteLimit } from '../route/route-limit.js';

type Callback<T> = (...args: Args) => T | PromiseLike<T>;

interface Fallback<T> {
  /** Throws if the callback's answer cannot be used. */
  check?(answer: unknown): unknown;
  readonly value: T;
  /** What that value means, for the log. */
  readonly effect: string;
}

const known = new WeakMap<RouteLimit, RouteLimit>();

/** The same limit, with callbacks that never fail. */
export function withFallbacks(limit: RouteLimit): RouteLimit {
  if (!known.has(limit)) known.set(limit, addFallbacks(limit));
  return known.get(limit)!;
}

function addFallbacks(limit: RouteLimit): RouteLimit {
  const { key, cost, plan, planByKey, skipIf } = limit;
  const forPlan = {
    check: (numbers: unknown) => withPlan(limit, numbers),
    value: undefined,
    effect: 'the declared numbers apply',
  };
  // Events have no address, so all those without a key have one count.
  const forKey = { check: checkKey, value: undefined, effect: 'one shared key is counted' };
  const forCost = { check: checkCost, value: 1, effect: 'the cost is 1' };
  const forSkipIf = { value: false, effect: 'the limit applies' };
  return {
    ...limit,
    key: key && guarded(limit, 'key', key, forKey),
    cost: typeof cost === 'number' ? cost : guarded(limit, 'cost', cost, forCost),
    plan: plan && guarded(limit, 'plan', plan, forPlan),
    planByKey: planByKey && guarded(limit, 'planByKey', planByKey, forPlan),
    skipIf: skipIf && guarded(limit, 'skipIf', skipIf, forSkipIf),
  };
}

export function priorityWithFallback(place: string, priority: ParsedPriority): ParsedPriority {
  if (typeof priority === 'number') return priority;
  return guarded({ place }, 'priority', priority, { value: 0, effect: 'the priority is 0' });
}

/** A cost that can never fit counts as all that the caller may use. `rule` has the overrides in force. */
export function costThatFits(limit: RouteLimit, rule: Rule, { cost, priority }: Demand): number {
  const usable = rule.maxCostFor(priority);
  // With nothing to use, the limit is paused, and the event waits for the end of that.
  if (usable <= 0 || ceilingOf(rule, cost, priority) !== NEVER) return cost;
  logOnce(
    'warn',
    limit,
    'too costly',
    `${limit.place}: an event costs ${cost}, which can never fit. Such events cost ${usable}.`,
  );
  return usable;
}

function guarded<T>(
  owner: { readonly place: string },
  option: string,
  callback: Callback<T>,
  fallback: Fallback<NoInfer<T>>,
): (...args: Args) => Promise<T> {
  return async (...args) => {
    try {
      const answer = await callback(...args);
      fallback.check?.(answer);
      return answer;
    } catch (error) {
      const problem = `${owner.place}: "${option}" failed for an event (${escaped(error)}).`;
      logOnce('error', owner, option, `${problem} For such events, ${fallback.effect}.`);
      return fallback.value;
    }
  };
}

function checkKey(key: unknown): void {
  const isValid = key === undefined || key === null || key === '' || key instanceof IpKey || Boolean(textOf(key));
  if (!isValid) throw new TypeError('it must give one string or number');
}

function checkCost(cost: unknown): void {
  if (!isCost(cost)) throw new TypeError('it must give a finite number, 0 or more');
}
