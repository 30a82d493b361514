// Follows a handler to its end, to learn its result where no response tells it.
import {
  type CallHandler,
  type ExecutionContext,
  HttpException,
  HttpStatus,
  type NestInterceptor,
} from '@nestjs/common';
import { finalize, type Observable, tap, type TapObserver } from 'rxjs';
import { limitedRequestOf } from '../attachment.js';
import type { LimitedRequest } from '../limited-request.js';

export const handlerInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = limitedRequestOf(context);
    if (!request?.route.followsHandler) return next.handle();
    const { route, args } = request;
    const { quirks, events, status } = route.transport;

    quirks?.beforeHandler?.(args);
    let result = next.handle();
    if (route.watchesStatus) {
      const observer = status?.onSend ? reportingUnsentStatus(request) : reportingResult(request);
      result = result.pipe(tap(observer));
    }
    if (events) result = result.pipe(finalize(() => events.afterHandler(args)));
    return result;
  },
};

/** For a call that has no status of its own. */
function reportingResult(request: LimitedRequest): Partial<TapObserver<unknown>> {
  return {
    complete: () => request.reportStatus(HttpStatus.OK),
    error(error) {
      const status = error instanceof HttpException ? error.getStatus() : HttpStatus.INTERNAL_SERVER_ERROR;
      request.reportStatus(status);
    },
  };
}

/** Nest sends no file or stream to a client that has left, so that response never reports its status. */
function reportingUnsentStatus(request: LimitedRequest): Partial<TapObserver<unknown>> {
  const { route, args } = request;
  const reportIfLeft = (): void => {
    if (route.transport.hasLeft(args)) request.reportStatus(route.transport.response(args)?.statusCode);
  };
  return { complete: reportIfLeft, unsubscribe: reportIfLeft };
}
