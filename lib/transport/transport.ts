import type { ServerResponse } from 'node:http';
import type { HttpException } from '@nestjs/common';
import type { Origin } from './origin.js';

/** A handler's arguments, as Nest hands them to guards. Each transport knows its own. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type Args = any[];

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
  /** Whether the call may be a guess of a password. Tokens and API keys are too long to guess. */
  mayCarryPassword(args: Args): boolean;
  /** Where headers can be written, if anywhere. */
  response(args: Args): HttpResponse | undefined;
  /** An object among the arguments that belongs to this call alone. */
  scope(args: Args): object;
  /** Calls the listener when the client leaves. Returns a function that stops listening. */
  onLeave(args: Args, listener: () => void): () => void;
  hasLeft(args: Args): boolean;
  /** Does what an exception filter does to send a refusal. Nest would report it as an internal error. */
  send?(refusal: HttpException, args: Args): unknown;
  /** Reports the status as it is sent, also to a client that has left. It may repeat itself. */
  onStatus?(args: Args, listener: (status: number) => void): void;
  /** Calls the listener when the response has ended, however that happens. */
  onEnd?(args: Args, listener: () => void): void;
}
