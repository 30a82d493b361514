import { type HttpException, HttpStatus } from '@nestjs/common';
import { RateLimitException } from '../limiter/rate-limit.exception.js';

/** How a refusal is described outside HTTP. */
export function codeOf(refusal: HttpException): { code: string; retryAfter?: number } {
  const status = refusal.getStatus();
  const code = status === HttpStatus.TOO_MANY_REQUESTS ? 'RATE_LIMITED' : HttpStatus[status];
  return { code, retryAfter: refusal instanceof RateLimitException ? refusal.retryAfter : undefined };
}

/** What the client may see. The message of a failed wait names a limit of ours. */
export function messageOf(refusal: HttpException): string {
  return (refusal.getResponse() as { message?: string }).message ?? refusal.message;
}

/** In the shape of Nest's own WebSocket and RPC errors. */
export function payloadOf(refusal: HttpException): object {
  return { status: 'error', message: messageOf(refusal), ...codeOf(refusal) };
}
