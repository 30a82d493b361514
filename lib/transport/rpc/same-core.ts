import { NestApplicationContext } from '@nestjs/core';
import { secondCore } from '../../guard/nest.js';
import { needsNestHooks, type Route } from '../../guard/request/route/route.js';

/** The name is in a variable, so that a bundler does not look for the package in an app that lacks it. */
const MICROSERVICES = '@nestjs/microservices';

/** Stops the boot if these handlers are run by another copy of Nest than the one whose methods we wrap. */
export async function checkSameCore(routes: readonly Route[]): Promise<void> {
  const route = routes.find(needsNestHooks);
  if (!route) return;

  // A bundled app cannot load the package by name. The guard then finds out at the first call.
  const microservices = await import(/* webpackIgnore: true */ MICROSERVICES).catch(() => undefined);
  const prototype: unknown = microservices?.NestMicroservice?.prototype;
  if (prototype && !(prototype instanceof NestApplicationContext)) throw secondCore(route.place);
}
