import type { EventEmitter } from 'node:events';
import { HttpStatus } from '@nestjs/common';
import { isObservable, throwError } from 'rxjs';
import type { Binding } from '../../guard/boot/binding.js';
import type { Args } from '../../guard/nest.js';
import { hasBasicAuthorization, hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Origin, Transport } from '../../guard/request/transport.js';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';
import { onClose } from '../on-close.js';
import { messageOf } from '../refusal.js';
import { patternOf } from '../rpc/pattern.js';
import { checkSameCore } from '../rpc/same-core.js';
import { injectedContextOf } from '../rpc/transport.js';

interface Metadata {
  getMap(): Record<string, string>;
  set(key: string, value: string): void;
}

/** What we use of a call from @grpc/grpc-js. */
export interface GrpcCall extends EventEmitter {
  readonly cancelled: boolean;
  readonly metadata: Metadata;
  getPeer(): string;
  pause?(): void;
  resume?(): void;
}

const [INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNAVAILABLE] = [3, 8, 14];
/** A client with a retry policy waits for as long as we say, whatever its own `maxBackoff` is. */
const LONGEST_PUSHBACK_MS = 60_000;
const CODES: Record<number, number> = {
  [HttpStatus.BAD_REQUEST]: INVALID_ARGUMENT,
  [HttpStatus.TOO_MANY_REQUESTS]: RESOURCE_EXHAUSTED,
  [HttpStatus.SERVICE_UNAVAILABLE]: UNAVAILABLE,
};

export const grpc: Transport = {
  hasGuards: true,
  request: (args) => args[0],
  origin: (args) => originOfCall(callOf(args)),
  hasPassword: (args) => hasPasswordField(args[0]) || hasBasicAuthorization(callOf(args).metadata.getMap()),
  response: () => undefined,
  scope: callOf,
  // A deadline that passes cancels the call too.
  hasLeft: (args) => callOf(args).cancelled,
  onLeave: (args, listener) => onClose(callOf(args), 'cancelled', listener),
  quirks: { injectedRequest: injectedContextOf, beforeHandler: resumeStream },
  ending: {
    // Since grpc-js 1.10, every call is "cancelled" when its stream closes, also after a normal end.
    onEnd: (args, listener) => void (grpc.hasLeft(args) ? listener() : grpc.onLeave(args, listener)),
    // Under `@GrpcStreamCall`, the handler writes to the call itself.
    answersWithResult: (args) => !isGrpcCall(args[0]),
  },

  send(refusal, args) {
    // We make one from the call's own, so that we need not import the package.
    const metadata = new (callOf(args).metadata.constructor as new () => Metadata)();
    if (refusal instanceof RateLimitException) {
      const { decision, retryAfter } = refusal;
      // A negative value tells the client not to retry.
      const pushbackMs = decision.retryAfterMs > LONGEST_PUSHBACK_MS ? -1 : Math.ceil(decision.retryAfterMs);
      metadata.set('grpc-retry-pushback-ms', String(pushbackMs));
      if (retryAfter !== undefined) metadata.set('retry-after', String(retryAfter));
    }
    return throwError(() => ({ code: CODES[refusal.getStatus()], message: messageOf(refusal), metadata }));
  },
};

export const grpcBinding: Binding = {
  transport: grpc,
  contextType: 'rpc',
  hasAppLimits: false,
  handles: (site) => patternOf(site) === 'grpc',
  onInit: checkSameCore,
  onCall: (args, route) => route && pauseStream(args),
};

export function isGrpcCall(value: unknown): value is GrpcCall {
  return typeof (value as GrpcCall | undefined)?.getPeer === 'function';
}

export function originOfCall(call: GrpcCall): Origin {
  // The peer is `address:port`, with no brackets around an IPv6 address.
  return { headers: call.metadata.getMap(), socket: { remoteAddress: call.getPeer().replace(/:\d+$/, '') } };
}

/** It is the third argument, or the first under `@GrpcStreamCall`. */
function callOf(args: Args): GrpcCall {
  const call = args.findLast(isGrpcCall);
  if (!call) throw new Error('Nest gave a gRPC handler no call object, so its rate limits cannot be checked.');
  return call;
}

/** Nest 11 loses the messages of a `@GrpcStreamMethod` if the stream ends before the handler runs. */
function pauseStream(args: Args): void {
  if (isObservable(args[0])) callOf(args).pause?.();
}

function resumeStream(args: Args): void {
  if (isObservable(args[0])) setImmediate(() => callOf(args).resume?.());
}
