import { BadRequestException, type HttpException, HttpStatus, IntrinsicException } from '@nestjs/common';
import { RateLimitException } from '../limiter/rate-limit.exception.js';

/** A request whose key or cost is not valid. */
export class InvalidInputException extends BadRequestException {}

/** How a refusal is described outside HTTP. */
function codeOf(refusal: HttpException): { code: string; retryAfter?: number } {
  const status = refusal.getStatus();
  const code = status === HttpStatus.TOO_MANY_REQUESTS ? 'RATE_LIMITED' : HttpStatus[status];
  return { code, retryAfter: refusal instanceof RateLimitException ? refusal.retryAfter : undefined };
}

/** In the shape of Nest's own WebSocket and RPC errors. */
export function payloadOf(refusal: HttpException): object {
  return { status: 'error', message: refusal.message, ...codeOf(refusal) };
}

/** Apollo would report an `HttpException` as an internal error. Nest does not log an intrinsic one. */
export class GraphqlRefusal extends IntrinsicException {
  /** GraphQL copies this property into the error that it sends. */
  readonly extensions: object;

  constructor(refusal: HttpException) {
    super(refusal.message, { cause: refusal });
    this.extensions = codeOf(refusal);
  }
}
