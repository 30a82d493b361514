// Finds out, before the app's guards, what a limit asks of a request, or that it needs what the guards will add.
import { hasPlan } from '../../../config/parse-limit.js';
import { isCost } from '../../../core/operation.js';
import type { RequestState } from '../request-state.js';
import type { RouteLimit } from '../route/route-limit.js';
import { needsPriority } from '../route/timing.js';
import { type EarlyAnswer, isBlank, type Postponed, postponed } from './answers.js';
import { demandFor } from './demand.js';
import { depositFor } from './deposit.js';
import { askFinally } from './final-answer.js';
import { type Trial, tryCallback } from './try-callback.js';
import { reportFailedDryRun, warnOfUnreadBody } from './warnings.js';

/** For a key that begins by reading what the guards add, such as `user`: the answer while that is missing. */
const whileMissing = new WeakMap<RouteLimit, Postponed & { readonly missing: string }>();
/** For a key that reads nothing of the request: the answer for every request. */
const always = new WeakMap<RouteLimit, Postponed>();

/** The early answer, if we know without calling the callbacks that the limit needs the guards. */
export function knownPostponement(limit: RouteLimit, request: RequestState): Postponed | undefined {
  if (limit.timing === 'afterGuards') return postponed(limit);

  // A fast path. With no deposit to pay, it only matters that the key needs the guards, and a trial is slow.
  const learned = learnedPostponement(limit, request);
  return learned && !paysDeposit(limit, request) ? learned : undefined;
}

function learnedPostponement(limit: RouteLimit, request: RequestState): Postponed | undefined {
  const known = whileMissing.get(limit);
  if (known) {
    const value: unknown = request.req?.[known.missing];
    if (value === undefined || value === null) return known;
  }
  return always.get(limit);
}

export async function askEarly(limit: RouteLimit, request: RequestState): Promise<EarlyAnswer> {
  if (limit.timing === 'beforeGuards') {
    return { type: 'final', limit, demand: await askFinally(postponed(limit), request) };
  }

  try {
    return await tryCallbacks(limit, request);
  } catch (error) {
    // After the guards, an event has a fallback for a key that is not valid.
    if (request.route.transport.events) return postponed(limit);
    // A dry run never fails a request.
    if (!limit.rule.dryRun) throw error;
    reportFailedDryRun(limit, error);
    return postponed(limit);
  }
}

async function tryCallbacks(limit: RouteLimit, request: RequestState): Promise<EarlyAnswer> {
  const key = limit.key ? await tryCallback(limit.key, request) : withoutCallback(request.address);
  const { missing, readsBody } = key.spy ?? {};
  learnFromKey(limit, request, key);
  if (hasNobodyYet(key)) {
    noteNeedsGuards(limit, 'key', key);
    return { type: 'postponed', limit, missing, readsBody };
  }

  const skip = limit.skipIf ? await tryCallback(limit.skipIf, request) : withoutCallback(false);
  if (skip.isFinal && skip.value) return { type: 'tried', limit, demand: undefined };
  const cost = typeof limit.cost === 'number' ? withoutCallback(limit.cost) : await tryCallback(limit.cost, request);

  const knowsKey = key.isFinal && !readsNothing(key) && !isBlank(key.value);
  // A request that `skipIf` may yet leave out must not be refused by its key's count.
  const knowsCaller = knowsKey && skip.isFinal;
  // A cost may come from something that we cannot watch. If it is still no cost after the guards, the request fails.
  const knowsCost = cost.isFinal && isCost(cost.value);
  const knowsNumbers = !hasPlan(limit) && !needsPriority(limit, request.route.priority);
  if (knowsCaller && knowsCost && knowsNumbers) {
    limit.order.noteBefore('its callbacks read only what the client sends');
    return { type: 'tried', limit, demand: demandFor(limit, request, key.value, cost.value) };
  }

  if (!knowsKey) noteNeedsGuards(limit, 'key', key);
  else if (!knowsCaller) noteNeedsGuards(limit, 'skipIf', skip);
  else if (!knowsCost) noteNeedsGuards(limit, 'cost', cost);

  const knownKey = knowsCaller ? key.value : undefined;
  const deposit = paysDeposit(limit, request) ? await depositFor(limit, request, knownKey) : undefined;
  return { type: 'postponed', limit, deposit, missing, readsBody };
}

function paysDeposit(limit: RouteLimit, request: RequestState): boolean {
  return limit.takesDeposit && request.hasPassword;
}

function withoutCallback(value: unknown): Trial {
  return { value, isFinal: true };
}

/** Keeps what `knownPostponement` needs for the requests to come. */
function learnFromKey(limit: RouteLimit, { route, args }: RequestState, key: Trial): void {
  const { spy } = key;
  if (!spy) return;
  if (spy.beganWithMissing) whileMissing.set(limit, { ...postponed(limit), missing: spy.missing!, readsBody: false });
  if (readsNothing(key)) always.set(limit, { ...postponed(limit), readsBody: false });
  if (spy.readsBody && route.transport.input?.hasUnreadBody?.(args)) warnOfUnreadBody(limit);
}

/** A key that reads nothing of the request may read async context, which the guards fill. */
function readsNothing({ spy }: Trial): boolean {
  return spy !== undefined && !spy.hasRead;
}

/** A key like `req.user.id` has nobody to count yet. But a client must not get free guesses by breaking the key. */
function hasNobodyYet(key: Trial): boolean {
  const { value, spy } = key;
  if (!spy || !isBlank(value) || spy.mayFailOnInput) return false;
  return spy.missing !== undefined || readsNothing(key);
}

function noteNeedsGuards({ order }: RouteLimit, option: string, trial: Trial): void {
  if (!order.hasReasonAfter) order.noteAfter(reasonOf(option, trial));
}

function reasonOf(option: string, { spy }: Trial): string {
  if (spy?.missing) return `"${option}" reads "${spy.missing}", which the request does not have before them`;
  return spy?.hasRead ? `"${option}" has no answer before them` : `"${option}" reads nothing of the request`;
}
