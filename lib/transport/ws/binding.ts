import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../guard/boot/binding.js';
import { hasMetadata } from '../../guard/nest.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { whenAdmitted } from './connection.js';
import { Gateways } from './gateways.js';
import { ws, wsConnection } from './transport.js';

/** One binding is for a gateway's messages, and one for its connections. */
export function gatewayBindings(runtime: Runtime, modules: ModulesContainer): Binding[] {
  const gateways = new Gateways(runtime);
  const forMessages: Binding = {
    transport: ws,
    contextType: 'ws',
    usesHttpApp: false,
    handles: ({ handler }) => hasMetadata(handler, 'websockets:message_mapping'),
    bind: ({ host }) => gateways.watch(host),
    onInit: () => gateways.addInstances(modules),
    // A client's messages wait, or they could slip through before its connection is refused.
    onCall: ([client]) => whenAdmitted(client),
  };
  const forConnections: Binding = {
    transport: wsConnection,
    contextType: 'ws',
    usesHttpApp: false,
    handles: ({ host, method }) => method === 'handleConnection' && hasMetadata(host, 'websockets:is_gateway'),
    // The limits on a gateway's class are for its messages.
    standsAlone: () => true,
    bind: (route) => gateways.limitConnections(route),
  };
  return [forMessages, forConnections];
}
