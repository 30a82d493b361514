import { type HttpException, HttpStatus, IntrinsicException } from '@nestjs/common';
import { RateLimitException } from '../rate-limit.exception.js';

/** A refusal outside HTTP. Being intrinsic, it is not logged as a fault. */
export class Refusal extends IntrinsicException {
  /** GraphQL copies this property into the error that it sends. */
  readonly extensions: { code: string; retryAfter?: number };

  constructor(exception: HttpException) {
    super(exception.message, { cause: exception });
    const status = exception.getStatus();
    const code = status === HttpStatus.TOO_MANY_REQUESTS ? 'RATE_LIMITED' : HttpStatus[status];
    this.extensions = { code, retryAfter: exception instanceof RateLimitException ? exception.retryAfter : undefined };
  }

  /** In the shape of Nest's own WebSocket and RPC errors. */
  toPayload(): object {
    return { status: 'error', message: this.message, ...this.extensions };
  }
}

export function toRefusal(exception: HttpException): Refusal {
  return new Refusal(exception);
}
