import { type CallHandler, type ExecutionContext, HttpException, type NestInterceptor } from '@nestjs/common';
import { finalize, type Observable, tap, type TapObserver } from 'rxjs';
import type { LimitedRequest } from '../limited-request.js';
import { limitedRequestOf } from '../attachment.js';

/** Follows a handler to its end, to learn its result where no status tells. */
export const handlerInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = limitedRequestOf(context);
    if (!request?.route.followsHandler) return next.handle();
    const { transport, watchesStatus } = request.route;
    const { events } = transport;
    transport.quirks?.beforeHandler?.(request.args);
    let result = next.handle();
    if (watchesStatus) result = result.pipe(tap(conclusionOf(request)));
    return events ? result.pipe(finalize(() => events.afterHandler(request.args))) : result;
  },
};

function conclusionOf(request: LimitedRequest): Partial<TapObserver<unknown>> {
  const { route, args } = request;
  if (!route.transport.status?.onSend) {
    return {
      complete: () => request.reportStatus(200),
      error: (error) => request.reportStatus(error instanceof HttpException ? error.getStatus() : 500),
    };
  }
  // Nest sends no file or stream to a client that has left, so the response never gets a status.
  const concludeIfLeft = (): void => {
    if (route.transport.hasLeft(args)) request.reportStatus(route.transport.response(args)?.statusCode);
  };
  return { complete: concludeIfLeft, unsubscribe: concludeIfLeft };
}
