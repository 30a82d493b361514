import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { ExceptionFilter, HttpException } from '@nestjs/common';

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
  /** The error to throw. Outside HTTP, Nest would report an `HttpException` as an internal error. */
  refusal(exception: HttpException): Error;
  /** Sends that error to the client, where throwing it is not enough. */
  readonly filter?: ExceptionFilter;
  /** Reports the status, unless the client leaves before the response. */
  onStatus?(args: Args, listener: (status: number) => void): void;
}
