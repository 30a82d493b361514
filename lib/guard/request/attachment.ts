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
  // Where we can, we leave it in a second place too. Parameter decorators always get another array.
  if (route.transport.quirks?.copiesArgs || route.hasUsage) (route.transport.scope(args) as Carrier)[STATE] = request;
  else if (route.checksAfterGuards) expected.set(objectOf(args), context.getHandler());
}

/** Node keeps a finished HTTP request until a full garbage collection, and with it all that it leads to. */
export function detach({ route, args }: LimitedRequest): void {
  if (route.transport.quirks?.copiesArgs && !route.hasUsage && !route.followsHandler) {
    (route.transport.scope(args) as Carrier)[STATE] = undefined;
  }
}

export function isAttached(context: ExecutionContext): boolean {
  return (context.getArgs() as Carrier)[STATE] !== undefined;
}

/** Undefined if the guard did not run, or found no limits. */
export function limitedRequestOf(context: ExecutionContext): LimitedRequest | undefined {
  return limitedRequestAmong(context.getArgs());
}

export function limitedRequestAmong(args: Args): LimitedRequest | undefined {
  return (args as Carrier)[STATE] ?? args.findLast((arg?: Carrier) => arg?.[STATE])?.[STATE];
}

/** The same for the last guard, which must not miss a request. */
export function expectedRequestOf(context: ExecutionContext): LimitedRequest | undefined {
  const request = limitedRequestOf(context);
  if (request || expected.get(objectOf(context.getArgs())) !== context.getHandler()) return request;
  throw lostState();
}

/** Some object among the arguments. Copies of the array have it too. */
export function objectOf(args: Args): object {
  return args.findLast((arg) => typeof arg === 'object' && arg !== null) ?? args;
}

function lostState(): Error {
  return unknownNest('which guards belong to one request');
}
