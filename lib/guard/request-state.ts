import type { ExecutionContext } from '@nestjs/common';
import type { Args } from '../transport/transport.js';
import { transportOfCall } from '../transport/transports.js';
import { unknownNest } from './discovery.js';
import type { LimitedRequest } from './limited-request.js';
import type { Route } from './route.js';

const STATE = Symbol.for('nestjs-buckets:request');
type Carrier = { [STATE]?: LimitedRequest };

/** For each call that will be checked again, its handler. This lets us notice if its state has gone missing. */
const expected = new WeakMap<object, object>();
/** The HTTP routes whose state has been found again. Nest treats all the requests of a route alike. */
const proven = new WeakSet<Route>();

/** All the guards of one call get the same array of arguments, and no other call does. Nest does not promise that. */
export function attach(request: LimitedRequest): void {
  const { context, route, args } = request;
  if (args !== context.getArgs()) throw lostState();
  (args as Carrier)[STATE] = request;
  if (route.checksLate && !proven.has(route)) expected.set(objectOf(args), context.getHandler());
  // HTTP interceptors and all parameter decorators get another array.
  const needsScope = route.hasUsage || ((route.holdsSlots || route.watchesStatus) && context.getType() === 'http');
  if (needsScope) (route.transport.scope(args) as Carrier)[STATE] = request;
}

export function isAttached(context: ExecutionContext): boolean {
  return (context.getArgs() as Carrier)[STATE] !== undefined;
}

/** For guards and interceptors. Undefined if the guard did not run, or found no limits. */
export function requestOf(context: ExecutionContext): LimitedRequest | undefined {
  const args: Args = context.getArgs();
  const request = (args as Carrier)[STATE];
  if (request && context.getType() === 'http') proven.add(request.route);
  if (request || expected.get(objectOf(args)) !== context.getHandler()) return request;
  throw lostState();
}

/** For what gets a copy of the arguments. */
export function requestInScope(context: ExecutionContext): LimitedRequest | undefined {
  const args: Args = context.getArgs();
  return (
    (args as Carrier)[STATE] ?? (transportOfCall(context.getType(), args)?.scope(args) as Carrier | undefined)?.[STATE]
  );
}

/** Some object among the arguments. Copies of the array have it too. */
export function objectOf(args: Args): object {
  return args.findLast((arg) => typeof arg === 'object' && arg !== null) ?? args;
}

function lostState(): Error {
  return unknownNest('which guards belong to one request');
}
