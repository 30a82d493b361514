import { throwError } from 'rxjs';
import { hasBasicAuthorization, hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Transport } from '../../guard/request/transport.js';
import { whenLeft } from '../../guard/request/when-left.js';
import { onClose } from '../leaving.js';
import { injectedContextOf } from '../rpc/injected-context.js';
import { callOf, isGrpcCall, originOfCall } from './call.js';
import { resumeInputStream } from './input-stream.js';
import { grpcErrorOf } from './refusal.js';

/** A gRPC method. Its arguments are the data, the metadata and the call. Under `@GrpcStreamCall`, the call is first. */
export const grpc: Transport = {
  hasGuards: true,
  request: ([data]) => data,
  origin: (args) => originOfCall(callOf(args)),
  hasPassword(args) {
    const [data] = args;
    return hasPasswordField(data) || hasBasicAuthorization(callOf(args).metadata.getMap());
  },
  response: () => undefined,
  scope: callOf,
  // A deadline that passes cancels the call too.
  hasLeft: (args) => callOf(args).cancelled,
  onLeave: (args, listener) => onClose(callOf(args), 'cancelled', listener),
  send(refusal, args) {
    const error = grpcErrorOf(refusal, callOf(args));
    return throwError(() => error);
  },

  ending: {
    // Since grpc-js 1.10, every call is "cancelled" when its stream closes, also after a normal end.
    onEnd: (args, listener) => whenLeft(grpc, args, listener),
    // Under `@GrpcStreamCall`, the handler writes to the call itself.
    answersWithResult: ([first]) => !isGrpcCall(first),
  },
  quirks: { injectedRequest: injectedContextOf, beforeHandler: resumeInputStream },
};
