import type { Binding } from '../../guard/boot/binding.js';
import type { Transport } from '../../guard/request/transport.js';
import { type HandlerType, handlerTypeOf } from './handler-type.js';
import { checkSameCore } from './same-core.js';

/** What the bindings of all microservice handlers have in common. grpc/ and events/ build on it. */
export function microserviceBinding(type: HandlerType, transport: Transport): Binding {
  return {
    transport,
    contextType: 'rpc',
    usesHttpApp: false,
    handles: (site) => handlerTypeOf(site) === type,
    onInit: checkSameCore,
  };
}
