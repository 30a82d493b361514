import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { HttpException } from '@nestjs/common';
import type { Decision } from '../../core/decision.js';
import type { Args } from '../nest.js';

/** The HTTP request that a call came by, or that opened its socket. */
export interface Origin {
  readonly ip?: string;
  readonly ips?: readonly string[];
  readonly headers?: IncomingHttpHeaders;
  readonly socket?: { readonly remoteAddress?: string; readonly localAddress?: string; readonly destroyed?: boolean };
}

/** A call that is not admitted. */
export interface Failure {
  readonly args: Args;
  readonly handler: object;
  /** A `RateLimitException`, or what a callback threw. */
  readonly error: unknown;
  /** Whether it is over a limit that has `whenLimited: 'drop'`. */
  readonly mayDrop: boolean;
}

/** How to read a caller and how to refuse one: all that a request needs to know of its transport. */
export interface Transport {
  /** Whether Nest runs guards and interceptors for its calls. */
  readonly hasGuards: boolean;
  /** Whether Nest hands its interceptors another array of arguments than its guards. */
  readonly copiesArgs?: boolean;
  /** Whether several of its calls may have one response. */
  readonly sharesResponse?: boolean;
  /** Whether Nest does not subscribe to a handler's result once the client has left. */
  readonly skipsDepartedClients?: boolean;
  /** Whether its calls wait for their limits without end, because there is nobody to refuse. */
  readonly waitsAlways?: boolean;

  /** What callbacks get as `req`. */
  request(args: Args): unknown;
  origin(args: Args): Origin | undefined;
  /** What Nest injects as `REQUEST`, if that is not `request`. It must be the same object each time. */
  injectedRequest?(args: Args): object;
  /** Whether the call has a password: see password.ts. Tokens and API keys are too long to guess. */
  hasPassword(args: Args): boolean;
  /** Whether the call has a body that nothing has parsed yet. */
  hasUnreadBody?(args: Args): boolean;
  /** Where headers can be written, if anywhere. */
  response(args: Args): ServerResponse | undefined;
  /** An object among the arguments that belongs to this call alone. */
  scope(args: Args): object;

  /** Keeps for the handler what it would lose if the client hung up during our check. What it returns ends that. */
  holdInput?(args: Args): (() => void) | undefined;
  /** Calls the listener when the client leaves. Returns a function that stops listening. */
  onLeave(args: Args, listener: () => void): () => void;
  hasLeft(args: Args): boolean;
  /** Reports the status as it is sent, also to a client that has left. It may repeat itself. */
  onStatus?(args: Args, listener: (status: number) => void): void;
  /** Calls the listener when the response ends, however that happens. */
  onEnd?(args: Args, listener: (isAnswered?: boolean) => void): void;
  /** Reports the status when the app ends the response. If the client leaves before that, it first reports none. */
  onOutcome?(args: Args, listener: (status?: number) => void): void;
  /** Whether the handler's result is all of the response, so that there is no need to wait for `onEnd`. */
  answersWithResult?(args: Args): boolean;

  /** Called as the handler starts. What it returns is called when the handler has finished. */
  onHandler?(args: Args): (() => void) | void;
  /** Keeps a hold on the slots for as long as the handler's result goes on, if it does. */
  holdResult?(args: Args, result: unknown, hold: () => () => unknown): unknown;
  /** For a call that has left and will be delivered again. Returns what the guard throws. */
  giveBack?(args: Args, refusal: HttpException): unknown;
  /** For a call that could not wait in the queue. If it should be checked again, this resolves when. */
  beforeRetry?(args: Args, decision: Decision): Promise<void> | undefined;
  /** Deals with a call that is not admitted. Returns whether its handler must run after all. */
  handlesAnyway?(failure: Failure): boolean;
  /** What the guard throws, if that is not the error itself. */
  errorFor?(failure: Failure): unknown;
  /** Does what an exception filter does to send a refusal. Nest would report it as an internal error. */
  send?(refusal: HttpException, args: Args): unknown;
}
