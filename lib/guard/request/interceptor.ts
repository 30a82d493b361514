import { type CallHandler, type ExecutionContext, HttpException, type NestInterceptor } from '@nestjs/common';
import { finalize, type Observable, tap, type TapObserver } from 'rxjs';
import type { LimitedRequest } from './limited-request.js';
import { limitedRequestOf } from './request-state.js';
import { holdUntilCalled, holdWhileIntercepted } from './slots.js';

/** Follows a handler to its end, to release its slots, and to learn its result where no status tells. */
export const handlerInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = interceptedRequest(context);
    if (!request) return next.handle();
    const { transport, holdsSlots, watchesStatus } = request.route;
    const onFinish = transport.onHandler?.(request.args);
    let result = holdsSlots ? holdWhileIntercepted(request, next) : next.handle();
    if (watchesStatus) result = result.pipe(tap(conclusionOf(request)));
    return onFinish ? result.pipe(finalize(onFinish)) : result;
  },
};

/** Goes last among a handler's own interceptors. */
export const lastInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = interceptedRequest(context);
    return request?.route.holdsSlots ? holdUntilCalled(request, next) : next.handle();
  },
};

/** As a global interceptor, ours also sees handlers that do not need it. */
function interceptedRequest(context: ExecutionContext): LimitedRequest | undefined {
  const request = limitedRequestOf(context);
  return request?.route.followsHandler ? request : undefined;
}

function conclusionOf(request: LimitedRequest): Partial<TapObserver<unknown>> {
  const { route, args } = request;
  if (!route.transport.onStatus) {
    return {
      complete: () => request.conclude(200),
      error: (error) => request.conclude(error instanceof HttpException ? error.getStatus() : 500),
    };
  }
  // Nest sends no file or stream to a client that has left, so the response never gets a status.
  const concludeIfLeft = (): void => {
    if (route.transport.hasLeft(args)) request.conclude(route.transport.response(args)?.statusCode);
  };
  return { complete: concludeIfLeft, unsubscribe: concludeIfLeft };
}
