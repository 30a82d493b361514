// An event has no sender to refuse, and to fail it would lose it or stall its consumer. So each callback that fails has
// a fallback, and the event is limited all the same.
import { withPlan } from '../../../config/numbers.js';
import type { ParsedPriority } from '../../../config/priority.js';
import { ceilingOf, type Demand, isCost, NEVER } from '../../../core/operation.js';
import type { Rule } from '../../../core/rule.js';
import type { Limiter } from '../../../limiter/limiter.js';
import { escaped, logOnce } from '../../../limiter/logger.js';
import type { Args } from '../../nest.js';
import type { RouteLimit } from '../route/route-limit.js';
import { isBlank } from './answers.js';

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
export function withFallbacks(limit: RouteLimit, limiter: Limiter): RouteLimit {
  if (!known.has(limit)) known.set(limit, addFallbacks(limit, limiter));
  return known.get(limit)!;
}

function addFallbacks(limit: RouteLimit, limiter: Limiter): RouteLimit {
  const { key, cost, plan, planByKey, skipIf } = limit;
  // These ask what `demandFor` will ask, so that an answer that passes here cannot fail there.
  const isKey = (answer: unknown): boolean => isBlank(answer) || limiter.idOf(limit.rule, answer) !== undefined;
  const checkKey = mustGive('one string or number', isKey);
  const checkCost = mustGive('a finite number, 0 or more', isCost);
  const checkPlan = (numbers: unknown): Rule => withPlan(limit, numbers);

  // Events have no address, so all those without a key have one count.
  const forKey = { check: checkKey, value: undefined, effect: 'one shared key is counted' };
  const forCost = { check: checkCost, value: 1, effect: 'the cost is 1' };
  const forPlan = { check: checkPlan, value: undefined, effect: 'the declared numbers apply' };
  const forSkipIf = { value: false, effect: 'the limit applies' };
  return {
    ...limit,
    key: key && withFallback(limit, 'key', key, forKey),
    cost: typeof cost === 'number' ? cost : withFallback(limit, 'cost', cost, forCost),
    plan: plan && withFallback(limit, 'plan', plan, forPlan),
    planByKey: planByKey && withFallback(limit, 'planByKey', planByKey, forPlan),
    skipIf: skipIf && withFallback(limit, 'skipIf', skipIf, forSkipIf),
  };
}

export function priorityWithFallback(place: string, priority: ParsedPriority): ParsedPriority {
  if (typeof priority === 'number') return priority;
  return withFallback({ place }, 'priority', priority, { value: 0, effect: 'the priority is 0' });
}

/** A cost that can never fit counts as all that the caller may use. `rule` has the overrides in force. */
export function costThatFits(limit: RouteLimit, rule: Rule, { cost, priority }: Demand): number {
  const maxCost = rule.maxCostFor(priority);
  // With nothing to use, the limit is paused, and the event waits for the end of that.
  const isPaused = maxCost <= 0;
  const canFit = ceilingOf(rule, cost, priority) !== NEVER;
  if (isPaused || canFit) return cost;

  const message = `${limit.place}: an event costs ${cost}, which can never fit. Such events cost ${maxCost}.`;
  logOnce('warn', limit, 'too costly', message);
  return maxCost;
}

function withFallback<T>(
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

function mustGive(description: string, isValid: (answer: unknown) => boolean): (answer: unknown) => void {
  return (answer) => {
    if (!isValid(answer)) throw new TypeError(`it must give ${description}`);
  };
}
