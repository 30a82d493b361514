import { type ExecutionContext, HttpException, type Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { logger } from '../limiter/logger.js';
import type { Args } from '../transport/transport.js';
import { disconnect, recordHandshake } from '../transport/ws.js';
import { LimitedRequest } from './limited-request.js';
import type { Route } from './route.js';
import type { Runtime } from './runtime.js';
import { wrapMethod } from './wrap-method.js';

/** By a gateway's instance, or by its class for an instance that was made for one client. */
const gatewayRuntimes = new WeakMap<object, Runtime>();
/** By client and gateway: whether the connection is admitted. */
const admissions = new WeakMap<object, Map<object, Promise<boolean>>>();

/** Nest runs no guard for `handleConnection`, so we wrap it. It is also where ws shows a client's address. */
export function watchConnections(gateway: Type, runtime: Runtime): void {
  gatewayRuntimes.set(gateway, runtime);
  wrapMethod(gateway, 'handleConnection', (instance, args, callOriginal) => {
    recordHandshake(args);
    const own = gatewayRuntimes.get(instance) ?? gatewayRuntimes.get(instance.constructor);
    const route = own?.isEnforcing && own.routes.connectionOf(instance.constructor as Type);
    // A gateway may call the method of its base class, which may be wrapped too.
    if (!route || admissions.get(args[0])?.has(instance)) return callOriginal();
    return limitConnection(own, route, instance, args, callOriginal);
  });
}

/** Two apps in one process can use one gateway class. */
export function noteGatewayInstances(modules: ModulesContainer, runtime: Runtime): void {
  for (const { instance } of [...modules.values()].flatMap(({ providers }) => [...providers.values()])) {
    const isGateway = instance && gatewayRuntimes.has(Object.getPrototypeOf(instance)?.constructor);
    if (isGateway) gatewayRuntimes.set(instance, runtime);
  }
}

/** A client's messages wait for this, or they could slip through before its connection is refused. */
export function whenConnected(client: object): Promise<boolean> | undefined {
  const all = admissions.get(client);
  return all && Promise.all(all.values()).then((admitted) => admitted.every(Boolean));
}

/** The gateway's own `handleConnection` takes the place of the guards: it is where many apps find the user. */
async function limitConnection(
  runtime: Runtime,
  route: Route,
  gateway: object,
  args: Args,
  callOriginal: () => unknown,
): Promise<unknown> {
  let decide: (admitted: boolean) => void;
  const admission = new Promise<boolean>((resolve) => (decide = resolve));
  admissions.set(args[0], (admissions.get(args[0]) ?? new Map()).set(gateway, admission));
  const context = new ExecutionContextHost(args, route.host, route.handler as () => void);
  context.setType('ws');
  const request = new LimitedRequest(runtime, route, context as ExecutionContext);
  const refuse = (error: unknown): false => {
    if (!(error instanceof HttpException))
      logger.error(`${route.place}: a rate limit callback threw`, (error as Error)?.stack);
    disconnect(args, error instanceof HttpException ? error : undefined);
    return false;
  };

  if (!(await request.checkEarly().catch(refuse))) return decide!(false);
  // A turn in a leaky bucket must come before the gateway's own work, and that need not hold up the messages.
  const isDecided = !request.isPostponed;
  if (isDecided && !(await request.checkLate().catch(refuse))) return decide!(false);
  try {
    const result = callOriginal();
    if (isDecided) decide!(true);
    await result;
  } catch (error) {
    request.conclude(500);
    decide!(isDecided);
    throw error;
  }
  // A gateway that has turned the client away has not let it pass.
  const hasLeft = route.transport.hasLeft(args);
  decide!(isDecided || (!hasLeft && (await request.checkLate().catch(refuse))));
  request.conclude(hasLeft ? 401 : 200);
}
