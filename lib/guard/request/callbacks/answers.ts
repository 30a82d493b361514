// The forms that the answers of a limit's callbacks take, between the check before the guards and the one after them.
import type { Demand } from '../../../core/operation.js';
import type { RouteLimit } from '../route/route-limit.js';

/** What a limit asks of a request, by the answers of its callbacks. */
export interface LimitDemand extends Demand {
  readonly limit: RouteLimit;
}

/** What the callbacks of one limit said before the app's guards. */
export type EarlyAnswer = Final | Tried | Postponed;

/** The limit is checked before the guards, and its callbacks do not run again. */
interface Final {
  readonly type: 'final';
  readonly limit: RouteLimit;
  /** Undefined if `skipIf` has left the request out. */
  readonly demand: LimitDemand | undefined;
}

/** A trial has given a whole answer. The callbacks run again after the guards, in case the trial has missed a read. */
interface Tried {
  readonly type: 'tried';
  readonly limit: RouteLimit;
  /** Undefined if `skipIf` has left the request out. */
  readonly demand: LimitDemand | undefined;
}

/** The limit is left for the last check. */
export interface Postponed {
  readonly type: 'postponed';
  readonly limit: RouteLimit;
  readonly deposit?: LimitDemand;
  /** The property that its key looked for, and did not find. */
  readonly missing?: string;
  /** Whether its key looked at the body. Undefined if the key has not been tried. */
  readonly readsBody?: boolean;
}

export function postponed(limit: RouteLimit): Postponed {
  return { type: 'postponed', limit };
}

/** What is charged before the guards, if anything. */
export function earlyDemandOf(early: EarlyAnswer): LimitDemand | undefined {
  return early.type === 'postponed' ? early.deposit : early.demand;
}

/** What was charged after a trial, and has to be moved if the callbacks answer differently after the guards. */
export function trialDemandOf(early: EarlyAnswer): LimitDemand | undefined {
  return early.type === 'tried' ? early.demand : undefined;
}

/** Also true for a promise that is not Node's own, such as the query of an ORM. */
export function isPromise(answer: unknown): answer is PromiseLike<unknown> {
  return typeof (answer as PromiseLike<unknown> | undefined)?.then === 'function';
}

/** With a blank key, the address is counted. */
export function isBlank(key: unknown): boolean {
  return key === undefined || key === null || key === '';
}
