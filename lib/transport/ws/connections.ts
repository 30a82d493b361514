import { type ExecutionContext, HttpException, type Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { Binding } from '../../guard/boot/binding.js';
import { type Args, hasMetadata, wrapMethod } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Route } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { logError } from '../../limiter/logger.js';
import { afterChecks } from './message-checks.js';
import { connection, disconnect, recordHandshake, ws } from './transport.js';

/** One app's limits on connections, by gateway class. */
interface App {
  readonly runtime: Runtime;
  readonly routes: Map<object, Route>;
}

/** By a gateway's instance, or by its class for an instance that was made for one client. */
const apps = new WeakMap<object, App>();
/** By client and gateway. */
const connections = new WeakMap<object, Map<object, Connection>>();

interface Connection {
  readonly admitted: Promise<boolean>;
  /** Whether the gateway's own `handleConnection` has been called. */
  isSeen: boolean;
}

/** For a gateway's messages, and for its connections. */
export function gatewayBindings(runtime: Runtime, modules: ModulesContainer): Binding[] {
  const app: App = { runtime, routes: new Map() };
  const messages: Binding = {
    transport: ws,
    contextType: 'ws',
    hasAppLimits: false,
    handles: ({ handler }) => hasMetadata(handler, 'websockets:message_mapping'),
    bind({ host }) {
      watchConnections(host, app);
      watchDisconnects(host);
    },
    onInit: () => noteGatewayInstances(modules, app),
    onCall: ([client]) => whenConnected(client),
  };
  const handshakes: Binding = {
    transport: connection,
    contextType: 'ws',
    hasAppLimits: false,
    handles: ({ host, method }) => method === 'handleConnection' && hasMetadata(host, 'websockets:is_gateway'),
    // A gateway's limits are for its messages.
    standsAlone: () => true,
    bind(route) {
      app.routes.set(route.host, route);
      watchConnections(route.host, app);
      watchDisconnects(route.host);
    },
  };
  return [messages, handshakes];
}

/** Nest runs no guard for `handleConnection`, so we wrap it. It is also where ws shows a client's address. */
function watchConnections(gateway: Type, app: App): void {
  apps.set(gateway, app);
  wrapMethod(gateway, 'handleConnection', (instance, args, callOriginal) => {
    recordHandshake(args);
    const own = apps.get(instance) ?? apps.get(instance.constructor);
    const route = own?.runtime.isEnforcing && own.routes.get(instance.constructor);
    // A gateway may call the method of its base class, which may be wrapped too.
    if (!route || connections.get(args[0])?.has(instance)) return callOriginal();
    return limitConnection(own.runtime, route, instance, args, callOriginal);
  });
}

/** A gateway's `handleDisconnect` undoes what its `handleConnection` did, so it must not run without that, nor early. */
function watchDisconnects(gateway: Type): void {
  if (!gateway.prototype.handleDisconnect) return;
  wrapMethod(gateway, 'handleDisconnect', (instance, [client], callOriginal) =>
    connections.get(client)?.get(instance)?.isSeen === false ? undefined : afterChecks(client, callOriginal),
  );
}

/** Two apps in one process can use one gateway class. */
function noteGatewayInstances(modules: ModulesContainer, app: App): void {
  for (const { instance } of [...modules.values()].flatMap(({ providers }) => [...providers.values()])) {
    const isGateway = instance && apps.has(Object.getPrototypeOf(instance)?.constructor);
    if (isGateway) apps.set(instance, app);
  }
}

/** A client's messages wait for this, or they could slip through before its connection is refused. */
function whenConnected(client: object): Promise<boolean> | undefined {
  const all = connections.get(client);
  return all && Promise.all([...all.values()].map(({ admitted }) => admitted)).then((each) => each.every(Boolean));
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
  const connection: Connection = { admitted: new Promise((resolve) => (decide = resolve)), isSeen: false };
  connections.set(args[0], (connections.get(args[0]) ?? new Map()).set(gateway, connection));
  const context = new ExecutionContextHost(args, route.host, route.handler as () => void);
  context.setType('ws');
  const request = new LimitedRequest(runtime, route, context as ExecutionContext);
  const refuse = (error: unknown): false => {
    if (!(error instanceof HttpException)) logError(`${route.place}: a rate limit callback`, error);
    disconnect(args, error instanceof HttpException ? error : undefined);
    return false;
  };

  if (!(await Promise.resolve(request.checkBeforeGuards()).catch(refuse))) return decide!(false);
  // A turn in a leaky bucket must come before the gateway's own work, and that need not hold up the messages.
  const isDecided = !request.isPostponed;
  if (isDecided && !(await Promise.resolve(request.checkAfterGuards()).catch(refuse))) return decide!(false);
  // Its `handleDisconnect` may be past already, so the gateway would keep this client forever.
  if (route.transport.hasLeft(args)) return (request.reportStatus(401), decide!(false));
  connection.isSeen = true;
  try {
    const result = callOriginal();
    if (isDecided) decide!(true);
    await result;
  } catch (error) {
    request.reportStatus(500);
    decide!(isDecided);
    throw error;
  }
  // A gateway that has turned the client away has not let it pass.
  const hasLeft = route.transport.hasLeft(args);
  decide!(isDecided || (!hasLeft && (await Promise.resolve(request.checkAfterGuards()).catch(refuse))));
  request.reportStatus(hasLeft ? 401 : 200);
}
