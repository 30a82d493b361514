import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type Args, wrapMethod } from '../../guard/nest.js';
import type { Route } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { recordHandshake } from './client.js';
import { Connection, connectionTo } from './connection.js';
import { afterChecks } from './message-checks.js';

/** Which app a gateway belongs to: by its instance, or by its class for an instance that was made for one client. */
const appOfGateway = new WeakMap<object, Gateways>();

/** One app's gateways that have limits. Nest runs no guard for `handleConnection`, so we wrap that method. */
export class Gateways {
  /** The limits on connections, by gateway class. */
  readonly routes = new Map<object, Route>();

  constructor(readonly runtime: Runtime) {}

  /** Limits on messages need this too, because only `handleConnection` shows the address of a client of ws. */
  watch(gatewayClass: Type): void {
    appOfGateway.set(gatewayClass, this);
    wrapMethod(gatewayClass, 'handleConnection', handleConnection);
    if (gatewayClass.prototype.handleDisconnect) wrapMethod(gatewayClass, 'handleDisconnect', handleDisconnect);
  }

  limitConnections(route: Route): void {
    this.routes.set(route.host, route);
    this.watch(route.host);
  }

  /** Two apps in one process can use one gateway class, so the class alone does not tell the app. */
  addInstances(modules: ModulesContainer): void {
    const providers = [...modules.values()].flatMap((module) => [...module.providers.values()]);
    for (const { instance } of providers) {
      const isGateway = instance && appOfGateway.has(Object.getPrototypeOf(instance)?.constructor);
      if (isGateway) appOfGateway.set(instance, this);
    }
  }
}

function handleConnection(gateway: object, args: Args, callOriginal: () => unknown): unknown {
  const [client, request] = args;
  recordHandshake(client, request);

  const app = appOfGateway.get(gateway) ?? appOfGateway.get(gateway.constructor);
  const route = app?.routes.get(gateway.constructor);
  if (!app?.runtime.isEnforcing || !route) return callOriginal();

  // A gateway may call the method of its base class, which may be wrapped too.
  const isCheckedAlready = connectionTo(gateway, client) !== undefined;
  if (isCheckedAlready) return callOriginal();

  return new Connection(app.runtime, route, gateway, args).open(callOriginal);
}

/** This method undoes what `handleConnection` did. So it must not run without that, nor before the client's messages. */
function handleDisconnect(gateway: object, [client]: Args, callOriginal: () => unknown): unknown {
  const connection = connectionTo(gateway, client);
  if (connection && !connection.hasReachedGateway) return undefined;
  return afterChecks(client, callOriginal);
}
