import { type ArgumentsHost, Catch, type ExceptionFilter } from '@nestjs/common';
import type { Response } from 'express';
import { type Decision, RateLimitException } from 'nestjs-buckets';

/** What the demo page needs to show the room, to name the cause of a refusal, and to tell a hold from network time. */
export type BucketReport = Pick<Decision, 'name' | 'capacity' | 'remaining' | 'delayMs' | 'reason'>;

export function reportOf({ name, capacity, remaining, delayMs, reason }: Decision): BucketReport {
  return { name, capacity, remaining, delayMs, reason };
}

/** A refused request never reaches its handler, so this adds the report to the usual error body. */
@Catch(RateLimitException)
export class BucketReportFilter implements ExceptionFilter {
  catch(exception: RateLimitException, host: ArgumentsHost): void {
    const body = { ...(exception.getResponse() as object), ...reportOf(exception.decision) };
    host.switchToHttp().getResponse<Response>().status(exception.getStatus()).json(body);
  }
}
