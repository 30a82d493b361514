import { type CallHandler, type ExecutionContext, HttpException, type NestInterceptor } from '@nestjs/common';
import { finalize, type Observable, tap } from 'rxjs';
import { grpc, resumeStream } from '../transport/grpc.js';
import { rawOf } from '../transport/http.js';
import type { LimitedRequest } from './limited-request.js';
import { requestInScope, requestOf } from './request-state.js';
import { holdUntilCalled, holdWhileIntercepted } from './slots.js';

/** Follows a handler to its end, to release its slots, and to learn its result where no status tells. */
export const handlerInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = interceptedRequest(context);
    if (!request) return next.handle();
    const { transport, holdsSlots, watchesStatus } = request.route;
    if (transport === grpc) resumeStream(request.args);
    const result = holdsSlots ? holdWhileIntercepted(request, next) : next.handle();
    const conclusion = {
      complete: () => request.conclude(200),
      error: (error: unknown) => request.conclude(error instanceof HttpException ? error.getStatus() : 500),
    };
    // Nest sends no file or stream to a client that has left, so the response never gets a status.
    const concludeIfLeft = (): void =>
      void (transport.hasLeft(request.args) && request.conclude(rawOf(request.args[1]).statusCode));
    const withoutAnswer = { complete: concludeIfLeft, unsubscribe: concludeIfLeft };
    return result.pipe(
      tap(!watchesStatus ? {} : transport.onStatus ? withoutAnswer : conclusion),
      finalize(() => request.onFinish?.()),
    );
  },
};

/** Goes last among a handler's own interceptors. */
export const lastInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = interceptedRequest(context);
    return request?.route.holdsSlots ? holdUntilCalled(request, next) : next.handle();
  },
};

function interceptedRequest(context: ExecutionContext): LimitedRequest | undefined {
  return context.getType() === 'http' ? requestInScope(context) : requestOf(context);
}
