// The interface that each folder of lib/transport implements. See "Adding a transport" in docs/architecture.md.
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

/**
 * All that the guard knows of a transport: how to read one call, and how to refuse it.
 * A transport must provide these members. It adds only those `Abilities` that it has.
 */
export interface Transport extends Partial<Abilities> {
  /** Whether Nest runs guards and interceptors for its calls. If not, the binding must start each check itself. */
  readonly hasGuards: boolean;

  /** What callbacks get as `req`. */
  request(args: Args): unknown;
  /** Undefined if its calls have no address. */
  origin(args: Args): Origin | undefined;
  /** Whether the call has a password: see callbacks/password.ts. Tokens and API keys are too long to guess. */
  hasPassword(args: Args): boolean;
  /** Where headers can be written, if anywhere. */
  response(args: Args): ServerResponse | undefined;
  /** An object among the arguments that belongs to this call alone. We may keep the call's state on it. */
  scope(args: Args): object;

  hasLeft(args: Args): boolean;
  /** Calls the listener when the client leaves. Returns a function that stops listening. */
  onLeave(args: Args, listener: () => void): () => void;

  /**
   * Does what an exception filter does to send a refusal, which Nest would report as an internal error.
   * It is undefined for HTTP, where Nest's own filter sends the refusal well.
   */
  readonly send: ((refusal: HttpException, args: Args) => unknown) | undefined;
}

interface Abilities {
  readonly input: Input;
  readonly status: Status;
  readonly ending: Ending;
  readonly streams: Streams;
  readonly broker: Broker;
  readonly events: Events;
  readonly quirks: Partial<NestQuirks>;
}

/** For a transport whose client may go on sending while we check its call. */
export interface Input {
  /**
   * Pauses the client's input during our check, so that the handler loses nothing if the client hangs up meanwhile.
   * Returns a function that resumes it, or undefined if there was nothing to pause.
   */
  pause(args: Args): (() => void) | undefined;
  /** Whether the call has a body that nothing has parsed yet. */
  hasUnreadBody?(args: Args): boolean;
}

/** For a transport that answers with an HTTP status. Without it, we work out a status from the handler's result. */
export interface Status {
  /** Whether several calls may have one response, as the fields of a GraphQL operation do. */
  readonly isShared: boolean;
  /** Reports the status when the app ends the response. If the client leaves before that, it first reports none. */
  onOutcome(args: Args, listener: (status?: number) => void): void;
  /**
   * Reports the status as it is sent, also to a client that has left. It may report twice.
   * Leave it out if the status of the response does not tell how one call went.
   */
  onSend?(args: Args, listener: (status: number) => void): void;
}

/** For a transport that can tell when a call has ended. With it, slots can be taken before the app's guards. */
export interface Ending {
  /** Calls the listener when the response ends, however that happens. */
  onEnd(args: Args, listener: (isAnswered?: boolean) => void): void;
  /** Whether the handler's result is all of the response, so that there is no need to wait for `onEnd`. */
  answersWithResult(args: Args): boolean;
}

/** For a transport whose handlers may return a stream that is no Observable. */
export interface Streams {
  /** If the result is such a stream, calls `hold` now, and the function that it gives when the stream has ended. */
  holdResult(args: Args, result: unknown, hold: () => () => unknown): unknown;
}

/** For a transport whose calls come from a broker. A call "has left" when the broker has taken it back. */
export interface Broker {
  /** For a call that has left and will be delivered again. Returns what the guard throws. */
  giveBack(args: Args, refusal: HttpException): unknown;
  /** For a message whose sender gets a refusal or an error. The broker must not deliver it again. */
  acknowledge(args: Args): void;
}

/** For a transport whose calls have nobody to refuse. They wait for their limits without end. */
export interface Events {
  /** For an event that could not wait in the queue. If it should be checked again, this resolves when. */
  beforeRetry(args: Args, decision: Decision): Promise<void> | undefined;
  /** Deals with an event that is not admitted. Returns whether its handler must run after all. */
  handlesAnyway(failure: Failure): boolean;
  /** What the guard throws for an event whose handler does not run. */
  errorFor(failure: Failure): unknown;
  /** Called when the handler has finished. */
  afterHandler(args: Args): void;
}

/** Where Nest treats a transport unlike the others. Each member stands alone, and a new transport may need none. */
export interface NestQuirks {
  /** Nest hands its interceptors another array of arguments than its guards. */
  readonly copiesArgs: boolean;
  /** Nest does not subscribe to a handler's result once the client has left. */
  readonly skipsDepartedClients: boolean;
  /** What Nest injects as `REQUEST`, if that is not `request`. It must be the same object each time. */
  injectedRequest(args: Args): object;
  /** Called as the handler starts. */
  beforeHandler(args: Args): void;
  /** What the guard throws, for a handler for which Nest runs no exception filter. */
  errorFor(failure: Failure): unknown;
}
