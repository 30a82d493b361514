import { type HttpException, HttpStatus } from '@nestjs/common';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';
import { messageOf } from '../refusal.js';
import { emptyMetadata, type GrpcCall } from './call.js';

const INVALID_ARGUMENT = 3;
const RESOURCE_EXHAUSTED = 8;
const UNAVAILABLE = 14;
const CODE_BY_STATUS: Record<number, number> = {
  [HttpStatus.BAD_REQUEST]: INVALID_ARGUMENT,
  [HttpStatus.TOO_MANY_REQUESTS]: RESOURCE_EXHAUSTED,
  [HttpStatus.SERVICE_UNAVAILABLE]: UNAVAILABLE,
};

/** A client with a retry policy waits for as long as we say, whatever its own `maxBackoff` is. */
const LONGEST_PUSHBACK_MS = 60_000;
const DO_NOT_RETRY = -1;

/** A refusal in the form that grpc-js sends to the client. */
export function grpcErrorOf(refusal: HttpException, call: GrpcCall): object {
  const metadata = emptyMetadata(call);
  if (refusal instanceof RateLimitException) {
    const { decision, retryAfter } = refusal;
    const pushbackMs = decision.retryAfterMs > LONGEST_PUSHBACK_MS ? DO_NOT_RETRY : Math.ceil(decision.retryAfterMs);
    metadata.set('grpc-retry-pushback-ms', String(pushbackMs));
    if (retryAfter !== undefined) metadata.set('retry-after', String(retryAfter));
  }
  return { code: CODE_BY_STATUS[refusal.getStatus()], message: messageOf(refusal), metadata };
}
