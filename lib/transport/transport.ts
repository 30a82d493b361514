import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { HttpException } from '@nestjs/common';

/** A handler's arguments, as Nest hands them to guards. Each transport knows its own. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Args = any[];

/** The HTTP request that a call came by, or that opened its socket. */
export interface Origin {
  readonly ip?: string;
  readonly ips?: readonly string[];
  readonly headers?: IncomingHttpHeaders;
  readonly socket?: { readonly remoteAddress?: string; readonly destroyed?: boolean };
}

/** What an Express response and a Fastify reply have in common. */
export interface HttpResponse {
  header(name: string, value: string): unknown;
  readonly raw?: ServerResponse;
}

/** How to read a caller and how to refuse one: all that the guard needs to know of a transport. */
export interface Transport {
  /** Whether the module's `limits` apply. */
  readonly hasAppLimits: boolean;
  /** What callbacks get as `req`. */
  request(args: Args): unknown;
  origin(args: Args): Origin | undefined;
  /** Where headers can be written, if anywhere. */
  response(args: Args): HttpResponse | undefined;
  /** An object among the arguments that belongs to this call alone. */
  scope(args: Args): object;
  /** Calls the listener when the client leaves. Returns a function that stops listening. */
  onLeave(args: Args, listener: () => void): () => void;
  hasLeft(args: Args): boolean;
  /** Does what an exception filter does to send a refusal. Nest would report it as an internal error. */
  send?(refusal: HttpException, args: Args): unknown;
  /** Reports the status as it is sent, unless the client has left. Without it, a handler that throws counts as 500. */
  onStatus?(args: Args, listener: (status: number) => void): void;
  /** Calls the listener when the response has ended, however that happens. */
  onEnd?(args: Args, listener: () => void): void;
}
