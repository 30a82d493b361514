import { type CallHandler, type ExecutionContext, HttpException, type NestInterceptor } from '@nestjs/common';
import { defer, finalize, map, type Observable, tap } from 'rxjs';
import { graphql } from '../transport/graphql.js';
import { grpc, resumeStream } from '../transport/grpc.js';
import { currentHolds, releasingAtEnd } from './holds.js';
import type { LimitedRequest } from './limited-request.js';
import { requestInScope, requestOf } from './request-state.js';

/** Follows a handler to its end, to release its slots, and to learn its result where no status tells. */
export const handlerInterceptor: NestInterceptor = {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const request = context.getType() === 'http' ? requestInScope(context) : requestOf(context);
    if (!request) return next.handle();
    const { transport, holdsSlots, watchesStatus } = request.route;
    if (transport === grpc) resumeStream(request.args);
    const result = holdsSlots ? holdingSlots(request, next) : next.handle();
    const conclusion = {
      complete: () => request.conclude(200),
      error: (error: unknown) => request.conclude(error instanceof HttpException ? error.getStatus() : 500),
    };
    return result.pipe(
      tap(watchesStatus && !transport.onStatus ? conclusion : {}),
      finalize(() => request.onFinish?.()),
    );
  },
};

function holdingSlots(request: LimitedRequest, next: CallHandler): Observable<unknown> {
  const hold = (): (() => void) => {
    const releases = [request, ...request.parents].map((each) => each.hold());
    return () => releases.forEach((release) => release());
  };
  const holdStream = (value: unknown): unknown => {
    if (request.route.transport !== graphql || !isSubscription(request, value)) return value;
    const end = hold();
    const release = (): void => (stopListening(), end());
    const stopListening = graphql.onLeave(request.args, release);
    if (graphql.hasLeft(request.args)) release();
    return releasingAtEnd(value, release);
  };
  const release = hold();
  return defer(() => currentHolds.run(hold, () => next.handle())).pipe(map(holdStream), finalize(release));
}

function isSubscription({ args }: LimitedRequest, value: unknown): value is AsyncIterable<unknown> {
  return args.at(-1).operation?.operation === 'subscription' && Symbol.asyncIterator in Object(value);
}
