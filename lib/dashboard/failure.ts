import { HttpException, HttpStatus } from '@nestjs/common';

export interface Failure {
  status: number;
  message: string;
}

/** Only admins see these messages, and the service's errors say what to do. */
export function explainFailure(error: unknown): Failure {
  const message = messageOf(error);
  if (error instanceof HttpException) {
    const status = error.getStatus();
    return { status, message: status === HttpStatus.SERVICE_UNAVAILABLE ? REDIS_IS_DOWN : message };
  }
  const isBadInput = error instanceof TypeError || error instanceof RangeError;
  return { status: isBadInput ? HttpStatus.BAD_REQUEST : HttpStatus.INTERNAL_SERVER_ERROR, message };
}

const REDIS_IS_DOWN = 'Redis, which keeps the counts, is not answering. Try again when it is back.';

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
