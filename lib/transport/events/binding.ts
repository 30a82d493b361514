import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../../guard/boot/binding.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { patternOf } from '../rpc/pattern.js';
import { checkSameCore } from '../rpc/same-core.js';
import { rpc } from '../rpc/transport.js';
import { followingDelivery, isEvent } from './brokers.js';
import { Consumers } from './consumers.js';
import { events } from './transport.js';

/** For a microservice's events and messages. */
export function consumerBindings({ limiter }: Runtime, modules: ModulesContainer): Binding[] {
  const consumers = new Consumers(limiter, modules);
  const forEvents: Binding = {
    transport: { ...events, ...followingDelivery, events: consumers },
    contextType: 'rpc',
    hasAppLimits: false,
    handles: (site) => patternOf(site) === 'event',
    bind: (route) => consumers.addEventRoute(route),
    onInit: checkSameCore,
  };
  const forMessages: Binding = {
    transport: { ...rpc, ...followingDelivery },
    contextType: 'rpc',
    hasAppLimits: false,
    handles: (site) => patternOf(site) === 'message',
    onInit: checkSameCore,
    onClose: () => consumers.stop(),
  };
  const forEventsToMessages: Binding = {
    ...forEvents,
    handles: forMessages.handles,
    accepts: isEvent,
    bind: undefined,
  };
  return [forEvents, forEventsToMessages, forMessages];
}
