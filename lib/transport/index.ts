// The list of transports. Each has a folder with two files to start from:
// - transport.ts says how to read one call and how to refuse it. rpc/transport.ts is the smallest.
// - binding.ts says which methods are its handlers. rpc/binding.ts is the smallest.
// "Adding a transport" in docs/architecture.md has the steps.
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
import { grpcBinding } from './grpc/binding.js';
import { isGrpcCall, originOfCall } from './grpc/call.js';
import { grpc } from './grpc/transport.js';
import { httpBindings } from './http/binding.js';
import { realRequestOf } from './http/real-request.js';
import { http } from './http/transport.js';
import { gatewayBindings } from './ws/binding.js';
import { originOfClient } from './ws/client.js';
import { ws } from './ws/transport.js';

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

/** For an exception filter, which knows the type of a call's context, but not its handler. */
export function transportOfCall(contextType: string, args: Args): Transport | undefined {
  switch (contextType) {
    case 'http':
      return http;
    case 'graphql':
      return graphql;
    case 'ws':
      return ws;
    case 'rpc':
      // The transport of events serves messages too. It differs only for a refusal that it has dismissed.
      return args.some(isGrpcCall) ? grpc : events;
    default:
      return undefined;
  }
}

/** For anything that a callback or a handler may have: an HTTP request, a gateway's client, or a gRPC call. */
export function originOf(req: AnyRequest): Origin {
  if (isGrpcCall(req)) return originOfCall(req);

  const origin = originOfClient(req) ?? realRequestOf(req);
  if (origin) return origin;

  // This object only looks like a request. The client may have written its headers, so we leave those out.
  if (req?.headers) return { ip: req.ip ?? req.socket?.remoteAddress };
  throw new TypeError("RateLimitService.addressOf takes an HTTP request, a gateway's client, or a gRPC call.");
}
