// The list of transports. Each has a folder with two files to start from:
// - transport.ts says how to read one call and how to refuse it. rpc/transport.ts is the smallest.
// - binding.ts says which methods are its handlers. The object in rpc/binding.ts is the smallest.
// rpc/ is not in the list itself: grpc/ and events/ build on it.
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

interface ListedTransport {
  /** Makes its bindings for one app. */
  bindings(runtime: Runtime, modules: ModulesContainer): Binding[];
  /** The rest is for our exception filter, which knows a call's context, but neither its handler nor its app. */
  readonly contextType: string;
  /** If a later entry has the same `contextType`: whether this call is ours. */
  accepts?(args: Args): boolean;
  /** The transport that sends the refusal. */
  readonly transport: Transport;
}

const TRANSPORTS: readonly ListedTransport[] = [
  { bindings: httpBindings, contextType: 'http', transport: http },
  { bindings: (runtime, modules) => [graphqlBinding(runtime, modules)], contextType: 'graphql', transport: graphql },
  { bindings: gatewayBindings, contextType: 'ws', transport: ws },
  { bindings: () => [grpcBinding], contextType: 'rpc', accepts: (args) => args.some(isGrpcCall), transport: grpc },
  // The transport of events serves messages too. It differs only for a refusal that it has dismissed.
  { bindings: consumerBindings, contextType: 'rpc', transport: events },
];

/** The bindings of every transport, for one app. */
export function createBindings(runtime: Runtime, modules: ModulesContainer): Binding[] {
  return TRANSPORTS.flatMap((listed) => listed.bindings(runtime, modules));
}

/** The transport by which our exception filter sends the refusal of this call. */
export function transportOfCall(contextType: string, args: Args): Transport | undefined {
  for (const listed of TRANSPORTS) {
    if (listed.contextType !== contextType) continue;
    if (!listed.accepts || listed.accepts(args)) return listed.transport;
  }
  return undefined;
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
