// How a refusal is described outside HTTP.
import { type HttpException, HttpStatus } from '@nestjs/common';
import { RateLimitException } from '../limiter/rate-limit.exception.js';

export function codeOf(refusal: HttpException): { code: string; retryAfter?: number } {
  const status = refusal.getStatus();
  const code = status === HttpStatus.TOO_MANY_REQUESTS ? 'RATE_LIMITED' : HttpStatus[status];
  const retryAfter = refusal instanceof RateLimitException ? refusal.retryAfter : undefined;
  return { code, retryAfter };
}

/** The message for the client. That of the exception itself can name one of the app's limits, after a failed wait. */
export function messageOf(refusal: HttpException): string {
  return (refusal.getResponse() as { message?: string }).message ?? refusal.message;
}

/** In the shape of Nest's own WebSocket and RPC errors. */
export function payloadOf(refusal: HttpException): object {
  return { status: 'error', message: messageOf(refusal), ...codeOf(refusal) };
}
