// Finds out, before the app's guards, what a limit asks of a request, or that it needs what the guards will add.
import { hasPlan } from '../../../config/parse-limit.js';
import { isCost } from '../../../core/operation.js';
import { askFinally, type Caller, demandFor, type EarlyAnswer, isBlank, postponed, unlessDryRun } from './callbacks.js';
import { depositFor } from './deposit.js';
import { needsPriority, type RouteLimit } from '../route/route-limit.js';
import { type Trial, tryCallback } from './try-callback.js';
import { warnOfUnreadBody } from './warnings.js';

/** For a key that begins by reading what the guards add, such as `user`: that property. */
const firstReads = new WeakMap<RouteLimit, string>();
/** The limits whose keys read nothing of the request. */
const readNothing = new WeakSet<RouteLimit>();

/** The early answer, if it is known without calling the callbacks. */
export function withoutTrial(limit: RouteLimit, { req }: Caller, hasPassword: boolean): EarlyAnswer | undefined {
  if (limit.afterGuards) return postponed(limit);
  if (hasPassword && limit.takesDeposit) return undefined;
  // A fast path. With no deposit to pay, it only matters that the key needs the guards, and to call it is slow.
  const missing = firstReads.get(limit);
  if (missing && req?.[missing] == null) return { type: 'later', limit, missing, readsBody: false };
  return readNothing.has(limit) ? { type: 'later', limit, readsBody: false } : undefined;
}

export async function askEarly(limit: RouteLimit, caller: Caller, hasPassword: boolean): Promise<EarlyAnswer> {
  if (limit.beforeGuards) return { type: 'final', limit, demand: await askFinally(postponed(limit), caller) };
  const answer = tryCallbacks(limit, caller, hasPassword && limit.takesDeposit);
  // After the guards, an event has a fallback for a key that is not valid.
  if (caller.route.transport.events) return answer.catch(() => postponed(limit));
  return unlessDryRun(limit, answer, postponed(limit));
}

async function tryCallbacks(limit: RouteLimit, caller: Caller, paysDeposit: boolean): Promise<EarlyAnswer> {
  const key = limit.key ? await tryKey(limit, caller) : { value: caller.address(), isFinal: true };
  const { missing, readsBody } = key.spy ?? {};
  if (hasNobodyYet(key)) {
    limit.order.noteAfter(reasonOf('key', key));
    return { type: 'later', limit, missing, readsBody };
  }

  const skip = limit.skipIf && (await tryCallback(limit.skipIf, caller));
  if (skip?.isFinal && skip.value) return { type: 'skip', limit };
  const cost =
    typeof limit.cost === 'number' ? { value: limit.cost, isFinal: true } : await tryCallback(limit.cost, caller);
  const knowsKey = key.isFinal && !isBlank(key.value);
  // A request that `skipIf` may yet leave out must not be refused by its key's count.
  const knowsCaller = knowsKey && skip?.isFinal !== false;
  // A cost may come from something that we cannot watch. If it is still no cost after the guards, the request fails.
  const knowsCost = cost.isFinal && isCost(cost.value);
  if (!knowsKey) limit.order.noteAfter(reasonOf('key', key));
  else if (!knowsCaller) limit.order.noteAfter(reasonOf('skipIf', skip!));
  else if (!knowsCost) limit.order.noteAfter(reasonOf('cost', cost));

  const knowsNumbers = !hasPlan(limit) && !needsPriority(limit, caller.route.priority);
  if (knowsCaller && knowsCost && knowsNumbers) {
    limit.order.noteBefore('its callbacks read only what the client sends');
    return { type: 'charge', limit, demand: demandFor(limit, caller, key.value, cost.value) };
  }
  const deposit = paysDeposit ? await depositFor(limit, caller, knowsCaller ? key.value : undefined) : undefined;
  return { type: 'later', limit, deposit, missing, readsBody };
}

async function tryKey(limit: RouteLimit, caller: Caller): Promise<Trial> {
  const key = await tryCallback(limit.key!, caller);
  const { hasRead, beganWithMissing, missing, readsBody } = key.spy!;
  if (beganWithMissing) firstReads.set(limit, missing!);
  if (readsBody) warnOfUnreadBody(limit, caller);
  if (hasRead) return key;
  // It may read async context, which the guards fill.
  readNothing.add(limit);
  return { ...key, isFinal: false };
}

/** A key like `req.user.id` has nobody to count yet. But a client must not get free guesses by breaking the key. */
function hasNobodyYet({ value, spy }: Trial): boolean {
  if (!spy || !isBlank(value) || spy.mayFailOnInput) return false;
  return spy.missing !== undefined || !spy.hasRead;
}

function reasonOf(option: string, { spy }: Trial): string {
  if (spy?.missing) return `"${option}" reads "${spy.missing}", which the request does not have before them`;
  return spy?.hasRead ? `"${option}" has no answer before them` : `"${option}" reads nothing of the request`;
}
