// What we use of @grpc/grpc-js.
import type { EventEmitter } from 'node:events';
import type { Args } from '../../guard/nest.js';
import type { Origin } from '../../guard/request/transport.js';

export interface Metadata {
  getMap(): Record<string, string>;
  set(key: string, value: string): void;
}

export interface GrpcCall extends EventEmitter {
  readonly cancelled: boolean;
  readonly metadata: Metadata;
  getPeer(): string;
  pause?(): void;
  resume?(): void;
}

export function isGrpcCall(value: unknown): value is GrpcCall {
  return typeof (value as GrpcCall | undefined)?.getPeer === 'function';
}

/** The call is a handler's third argument, or its first under `@GrpcStreamCall`. */
export function callOf(args: Args): GrpcCall {
  const call = args.findLast(isGrpcCall);
  if (!call) throw new Error('Nest gave a gRPC handler no call object, so its rate limits cannot be checked.');
  return call;
}

export function originOfCall(call: GrpcCall): Origin {
  // The peer is `address:port`, with no brackets around an IPv6 address.
  const remoteAddress = call.getPeer().replace(/:\d+$/, '');
  return { headers: call.metadata.getMap(), socket: { remoteAddress } };
}

/** We take the class from the call's own metadata, so that we need not import the package. */
export function emptyMetadata(call: GrpcCall): Metadata {
  const MetadataClass = call.metadata.constructor as new () => Metadata;
  return new MetadataClass();
}
