import { events } from './events.js';
import { graphql } from './graphql.js';
import { grpc, isGrpcCall } from './grpc.js';
import { http } from './http.js';
import type { Args, Transport } from './transport.js';
import { ws } from './ws.js';

/** Nest's names for the types of context. */
export type ContextType = 'http' | 'graphql' | 'ws' | 'rpc';

/** For a call whose handler we do not know. No transport imports its packages, so an app needs only those it uses. */
export function transportOfCall(type: string, args: Args): Transport | undefined {
  // An event's transport answers as a message's does, unless the guard has dismissed the event.
  if (type === 'rpc') return args.some(isGrpcCall) ? grpc : events;
  return { http, graphql, ws }[type];
}
