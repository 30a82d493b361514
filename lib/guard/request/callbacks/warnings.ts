// Mistakes in a limit's callbacks that show only when a request comes. Each is logged once.
import { HttpStatus } from '@nestjs/common';
import { isCounted } from '../../../limiter/charge.js';
import { escaped, logOnce } from '../../../limiter/logger.js';
import type { RouteLimit } from '../route/route-limit.js';
import type { EarlyAnswer } from './answers.js';

/** The limits whose `count` we have asked about a 401. It is the app's code, so we do not call it for every request. */
const askedAboutRejection = new WeakSet<RouteLimit>();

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

/** Call it after a 401. It warns if the limit would count that for the address, but comes after the guard that said it. */
export function warnOfMissedRejection(early: EarlyAnswer): void {
  const { limit } = early;
  const isUncharged = early.type === 'postponed' && !early.deposit;
  const mayBeMeantForGuards = limit.counts !== undefined && !limit.key && limit.timing !== 'afterGuards';
  if (!isUncharged || !mayBeMeantForGuards || askedAboutRejection.has(limit)) return;
  askedAboutRejection.add(limit);
  if (!isCounted(limit, HttpStatus.UNAUTHORIZED)) return;

  const { rule, place, order } = limit;
  const message =
    `${place}: a guard has rejected a request that "count" would count, but the limit is checked after the guards, ` +
    `because ${order.describe().orderReason}. To count such requests, set "beforeGuards: true". ` +
    'Its callbacks, and the module\'s "skipIf", then run before there is a user. To leave it so, set "afterGuards: true".';
  logOnce('warn', rule, 'missed rejection', message);
}

export function warnOfUnreadBody({ rule, place }: RouteLimit): void {
  const message =
    `${place}: "key" cannot read the body of this request, because nothing has parsed it yet. An upload, for example, ` +
    'is parsed by an interceptor, after all guards. A key with no value counts the address. ' +
    'Send that field in the path, the query or a header, or call RateLimitService in the handler.';
  logOnce('warn', rule, 'unread body', message);
}

export function reportFailedDryRun({ rule }: RouteLimit, error: unknown): void {
  logOnce('error', rule, 'dry run', `The dry run of "${rule.name}" would have failed a request: ${escaped(error)}`);
}
