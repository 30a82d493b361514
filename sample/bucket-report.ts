import { type ArgumentsHost, Catch, type ExceptionFilter } from '@nestjs/common';
import type { Response } from 'express';
import { type Decision, RateLimitException } from 'nestjs-buckets';

/** What the demo page needs to show the room, and to tell a hold from network time. */
export type BucketReport = Pick<Decision, 'capacity' | 'remaining' | 'delayMs'>;

export function reportOf({ capacity, remaining, delayMs }: Decision): BucketReport {
  return { capacity, remaining, delayMs };
}

/** A refused request never reaches its handler, so this adds the report to the usual error body. */
@Catch(RateLimitException)
export class BucketReportFilter implements ExceptionFilter {
  catch(exception: RateLimitException, host: ArgumentsHost): void {
    const body = { ...(exception.getResponse() as object), ...reportOf(exception.decision) };
    host.switchToHttp().getResponse<Response>().status(exception.getStatus()).json(body);
  }
}
