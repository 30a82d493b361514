// No transport imports its packages, so an app needs only those that it uses.
import type { ModulesContainer } from '@nestjs/core';
import type { Binding } from '../guard/boot/binding.js';
import type { Args } from '../guard/nest.js';
import type { Runtime } from '../guard/request/runtime.js';
import type { Origin, Transport } from '../guard/request/transport.js';
import type { AnyRequest } from '../kinds/options.js';
import { consumerBindings } from './events/binding.js';
import { events } from './events/transport.js';
import { graphqlBinding } from './graphql/binding.js';
import { graphql } from './graphql/transport.js';
import { grpc, grpcBinding, isGrpcCall, originOfCall } from './grpc/transport.js';
import { httpBindings } from './http/binding.js';
import { realRequestOf } from './http/real-request.js';
import { http } from './http/transport.js';
import { gatewayBindings } from './ws/connections.js';
import { originOfClient, ws } from './ws/transport.js';

export const BINDINGS = Symbol.for('nestjs-buckets:bindings');

/** Every transport, for one app. */
export function createBindings(runtime: Runtime, modules: ModulesContainer): Binding[] {
  return [
    ...httpBindings(runtime),
    graphqlBinding(runtime, modules),
    ...gatewayBindings(runtime, modules),
    grpcBinding,
    ...consumerBindings(runtime, modules),
  ];
}

/** For a call whose handler we do not know. */
export function transportOfCall(type: string, args: Args): Transport | undefined {
  // An event's transport answers as a message's does, unless the guard has dismissed the event.
  if (type === 'rpc') return args.some(isGrpcCall) ? grpc : events;
  return { http, graphql, ws }[type];
}

/** For anything that a callback or a handler may have: an HTTP request, a gateway's client, or a gRPC call. */
export function originOf(req: AnyRequest): Origin {
  const origin = isGrpcCall(req) ? originOfCall(req) : (originOfClient(req) ?? realRequestOf(req));
  if (origin || req?.headers) return origin ?? { ip: req.ip ?? req.socket?.remoteAddress };
  throw new TypeError("RateLimitService.addressOf takes an HTTP request, a gateway's client, or a gRPC call.");
}
