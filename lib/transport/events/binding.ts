import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../guard/boot/binding.js';
import type { Runtime } from '../../guard/request/runtime.js';
import type { Transport } from '../../guard/request/transport.js';
import { microserviceBinding } from '../rpc/binding.js';
import { rpc } from '../rpc/transport.js';
import { fromBroker, wasSentAsEvent } from './brokers.js';
import { EventKeeper } from './event-keeper.js';
import { Servers } from './servers.js';
import { events } from './transport.js';

/** For a microservice's events and messages. Both may come from a broker. */
export function consumerBindings({ limiter }: Runtime, modules: ModulesContainer): Binding[] {
  const keeper = new EventKeeper(limiter);
  const servers = new Servers(limiter, modules, keeper);
  const eventTransport: Transport = { ...events, ...fromBroker, events: keeper };
  const messageTransport: Transport = { ...rpc, ...fromBroker };

  const forEvents: Binding = {
    ...microserviceBinding('event', eventTransport),
    bind: (route) => servers.addEventRoute(route),
  };
  const forEventsToMessageHandlers: Binding = {
    ...microserviceBinding('message', eventTransport),
    accepts: wasSentAsEvent,
  };
  const forMessages: Binding = {
    ...microserviceBinding('message', messageTransport),
    onClose: () => servers.onAppClose(),
  };
  return [forEvents, forEventsToMessageHandlers, forMessages];
}
