// Mistakes in a limit's callbacks that show only when a request comes. Each is logged once.
import { logOnce } from '../../../limiter/logger.js';
import type { Args } from '../../nest.js';
import type { RouteLimit } from '../route/route-limit.js';
import type { Transport } from '../transport.js';

/** The callbacks read something that we could not watch, and their early answer was wrong. */
export function warnOfChangedAnswer({ rule, place }: RouteLimit): void {
  const message =
    `${place}: its callbacks gave other answers after the guards than before them. We moved the charge, ` +
    'but until then callers share a count and can be refused by mistake. Set "afterGuards: true" on this limit.';
  logOnce('warn', rule, 'changed answer', message);
}

export function warnOfBlankKey({ rule, place }: RouteLimit): void {
  const message = `${place}: "key" gave no value after the guards, so the address is counted. Check the property that it reads.`;
  logOnce('warn', rule, 'blank key', message);
}

export function warnOfNoDeposit({ rule, place }: RouteLimit): void {
  const message =
    `${place}: this limit does not stop password guesses. It counts the address, and its plan is known only after the ` +
    'guards. Add a limit with "beforeGuards: true" for the guesses, and set "afterGuards: true" on this one.';
  logOnce('warn', rule, 'no deposit', message);
}

export function warnOfMissedRejection({ rule, place, order }: RouteLimit): void {
  const message =
    `${place}: a guard has rejected a request that "count" would count, but the limit is checked after the guards, ` +
    `because ${order.describe().orderReason}. To count such requests, set "beforeGuards: true". ` +
    'Its callbacks, and the module\'s "skipIf", then run before there is a user. To leave it so, set "afterGuards: true".';
  logOnce('warn', rule, 'missed rejection', message);
}

/** Call it for a key that may read the body. Returns whether the body is unread. */
export function warnOfUnreadBody(
  { rule, place }: RouteLimit,
  { route, args }: { readonly route: { readonly transport: Transport }; readonly args: Args },
): boolean {
  if (!route.transport.input?.hasUnreadBody?.(args)) return false;
  const message =
    `${place}: "key" cannot read the body of this request, because nothing has parsed it yet. An upload, for example, ` +
    'is parsed by an interceptor, after all guards. A key with no value counts the address. ' +
    'Send that field in the path, the query or a header, or call RateLimitService in the handler.';
  logOnce('warn', rule, 'unread body', message);
  return true;
}
