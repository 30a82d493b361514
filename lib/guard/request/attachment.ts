// Leaves a request's state among Nest's arguments, where our later guards, hooks and decorators find it.
import type { ExecutionContext } from '@nestjs/common';
import { type Args, unknownNest } from '../nest.js';
import type { LimitedRequest } from './limited-request.js';

const STATE = Symbol.for('nestjs-buckets:request');
type Carrier = { [STATE]?: LimitedRequest };

/** For each call that will be checked again, its handler. This lets us notice if its state has gone missing. */
const expected = new WeakMap<object, object>();

/** All the guards of one call get the same array of arguments, and no other call does. Nest does not promise that. */
export function attach(request: LimitedRequest): void {
  const { context, route, args } = request;
  if (args !== context.getArgs()) throw lostState();
  (args as Carrier)[STATE] = request;

  // Parameter decorators always get another array, and on some transports interceptors do too.
  // We leave nothing there without need, for the reason that `detach` gives.
  const hasLaterSteps = route.checksAfterGuards || route.followsHandler;
  const isNeededInCopy = route.hasUsage || (hasLaterSteps && route.transport.quirks?.copiesArgs);
  if (isNeededInCopy) scopeOf(request)[STATE] = request;
  else if (route.checksAfterGuards) expected.set(objectOf(args), context.getHandler());
}

/** A fast path. Node keeps a finished HTTP request until a full garbage collection, and with it all that it leads to. */
export function detach(request: LimitedRequest): void {
  const { transport, hasUsage, followsHandler } = request.route;
  const isStillNeeded = hasUsage || followsHandler;
  if (transport.quirks?.copiesArgs && !isStillNeeded) scopeOf(request)[STATE] = undefined;
}

export function isAttached(context: ExecutionContext): boolean {
  return stateOn(context.getArgs()) !== undefined;
}

/** Undefined if the guard did not run, or found no limits. */
export function limitedRequestOf(context: ExecutionContext): LimitedRequest | undefined {
  return limitedRequestAmong(context.getArgs());
}

export function limitedRequestAmong(args: Args): LimitedRequest | undefined {
  return stateOn(args) ?? stateOn(args.findLast(stateOn));
}

/** Like `limitedRequestOf`, for the last guard, which must not miss a request. It throws if the state is lost. */
export function expectedRequestOf(context: ExecutionContext): LimitedRequest | undefined {
  const request = limitedRequestOf(context);
  if (request) return request;

  const isExpected = expected.get(objectOf(context.getArgs())) === context.getHandler();
  if (isExpected) throw lostState();
  return undefined;
}

/** Some object among the arguments. Copies of the array have it too. */
export function objectOf(args: Args): object {
  return args.findLast((arg) => typeof arg === 'object' && arg !== null) ?? args;
}

function stateOn(value: unknown): LimitedRequest | undefined {
  return (value as Carrier | undefined)?.[STATE];
}

function scopeOf({ route, args }: LimitedRequest): Carrier {
  return route.transport.scope(args);
}

function lostState(): Error {
  return unknownNest('which guards belong to one request');
}
