// Tools for the places where Nest has no public hook.
import type { Type } from '@nestjs/common';

/** A handler's arguments, as Nest hands them to guards. Each transport knows its own. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Args = any[];

type Method = (this: object, ...args: Args) => unknown;

const wrappers = new WeakSet<Method>();

/** Wraps a method once, however many apps use its class. The class need not have the method yet. */
export function wrapMethod(
  type: Type,
  name: string,
  around: (instance: object, args: Args, callOriginal: () => unknown) => unknown,
): void {
  const original: Method | undefined = type.prototype[name];
  if (original && wrappers.has(original)) return;

  const wrapper: Method = function (...args) {
    return around(this, args, () => original?.apply(this, args));
  };
  // Nest finds a handler's parameters by its name, and everything else by its metadata.
  Object.defineProperty(wrapper, 'name', { value: name });
  if (original) copyMetadata(original, wrapper);

  wrappers.add(wrapper);
  Object.defineProperty(type.prototype, name, { value: wrapper, writable: true, configurable: true });
}

function copyMetadata(from: object, to: object): void {
  for (const key of Reflect.getMetadataKeys(from)) Reflect.defineMetadata(key, Reflect.getMetadata(key, from), to);
}

/** The error for when something that Nest does not promise has changed. */
export function unknownNest(what: string): Error {
  return new Error(`RateLimitModule cannot tell ${what}. This version of Nest may not be supported. Please report it.`);
}

/** The error for a handler that runs on methods of Nest that we have not wrapped. */
export function secondCore(place: string): Error {
  return new Error(
    `RateLimitModule cannot enforce the limits of ${place}, because a second copy of @nestjs/core runs that handler. ` +
      'Run "npm ls @nestjs/core", and give all the @nestjs packages versions that share one copy.',
  );
}

/** We copy the keys of Nest's optional packages. If one changes, boot/routes.ts throws. */
export function hasMetadata(target: object, key: string): boolean {
  return Reflect.getMetadata(key, target) !== undefined;
}
