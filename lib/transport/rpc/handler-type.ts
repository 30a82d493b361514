import { hasMetadata, unknownNest } from '../../guard/nest.js';
import type { Site } from '../../guard/request/route/route.js';

export type HandlerType = 'message' | 'event' | 'grpc';

// These keys and numbers are those of @nestjs/microservices.
const PATTERN_KEY = 'microservices:pattern';
const HANDLER_TYPE_KEY = 'microservices:handler_type';
const TRANSPORT_KEY = 'microservices:transport';
const MESSAGE_HANDLER = 1;
const EVENT_HANDLER = 2;
const GRPC_TRANSPORT = 4;

/** What a microservice's handler is for. Undefined for any other method. */
export function handlerTypeOf({ handler, place }: Site): HandlerType | undefined {
  if (!hasMetadata(handler, PATTERN_KEY)) return undefined;

  const type: unknown = Reflect.getMetadata(HANDLER_TYPE_KEY, handler);
  if (type === EVENT_HANDLER) return 'event';
  if (type !== MESSAGE_HANDLER) throw unknownNest(`whether ${place} handles messages or events`);

  // Nest sets this key on every message handler, though its value may be undefined.
  if (!Reflect.hasMetadata(TRANSPORT_KEY, handler)) throw unknownNest(`whether ${place} is a gRPC method`);
  return Reflect.getMetadata(TRANSPORT_KEY, handler) === GRPC_TRANSPORT ? 'grpc' : 'message';
}
