import { hasMetadata, unknownNest } from '../../guard/nest.js';
import type { Site } from '../../guard/request/route/route.js';

const TRANSPORT_KEY = 'microservices:transport';
const [MESSAGE_HANDLER, EVENT_HANDLER, GRPC_TRANSPORT] = [1, 2, 4];

/** What a microservice's handler is for. Undefined for any other method. */
export function patternOf({ handler, place }: Site): 'message' | 'grpc' | 'event' | undefined {
  if (!hasMetadata(handler, 'microservices:pattern')) return undefined;
  const type: unknown = Reflect.getMetadata('microservices:handler_type', handler);
  if (type === EVENT_HANDLER) return 'event';
  if (type !== MESSAGE_HANDLER) throw unknownNest(`whether ${place} handles messages or events`);
  // Nest sets this key on every message handler, if only to undefined.
  if (!Reflect.hasMetadata(TRANSPORT_KEY, handler)) throw unknownNest(`whether ${place} is a gRPC method`);
  return Reflect.getMetadata(TRANSPORT_KEY, handler) === GRPC_TRANSPORT ? 'grpc' : 'message';
}
