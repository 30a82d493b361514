// Keeps a request's slots taken from its last guard until its handler, and any stream that it gives, has ended.
import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';
import type { CallHandler } from '@nestjs/common';
import { defer, finalize, map, Observable, Subscription } from 'rxjs';
import { LEASE_MS } from '../core/action.js';
import { graphql } from '../transport/graphql.js';
import { ws } from '../transport/ws.js';
import { releasingAtEnd } from './holds.js';
import type { LimitedRequest } from './limited-request.js';

type Release = () => void;

/** Leads from a handler back to its request, which its arguments do not. Call it as the handler starts. */
const onHandlerCall = new AsyncLocalStorage<() => Release>();
/** The holds of requests that have passed the guards, and have not reached our interceptor yet. */
const beforeInterceptor = new WeakMap<LimitedRequest, Release>();

/** After the last guard. Returns false if the handler must not run. */
export function holdUntilIntercepted(request: LimitedRequest): boolean {
  const { route, args, runtime } = request;
  if (route.transport.onEnd) return true;
  // Nest does not run the interceptors of a message whose socket has closed.
  if (route.transport === ws && ws.hasLeft(args)) return request.abandon();
  const release = hold(request);
  // An interceptor that comes before ours may answer by itself, and nothing tells us if it does.
  const cancelTimer = runtime.limiter.clock.schedule(LEASE_MS, release, true);
  beforeInterceptor.set(request, () => (cancelTimer(), release()));
  return true;
}

/** Around the app's interceptors. */
export function holdWhileIntercepted(request: LimitedRequest, next: CallHandler): Observable<unknown> {
  return defer(() => {
    const release = hold(request);
    beforeInterceptor.get(request)?.();
    return next.handle().pipe(
      map((value) => (isSubscription(request, value) ? holdWhileSubscribed(request, value) : value)),
      finalize(release),
    );
  });
}

/**
 * Around the pipes and the handler. A timeout, or a client that leaves, unsubscribes from them, but Nest still calls
 * the handler once its pipes have finished. So we stay subscribed until that call, or until a pipe throws.
 */
export function holdUntilCalled(request: LimitedRequest, next: CallHandler): Observable<unknown> {
  return new Observable((subscriber) => {
    const source = new Subscription(hold(request));
    let wasCalled = false;
    const noteCall = (): void => {
      wasCalled = true;
      if (subscriber.closed) source.unsubscribe();
    };
    const onCall = (): Release => {
      const release = hold(request);
      noteCall();
      return release;
    };
    const result = onHandlerCall.run(onCall, () => next.handle()).pipe(finalize(() => source.unsubscribe()));
    source.add(
      result.subscribe({
        // Another library may have replaced our wrapper of the handler.
        next: (value) => (noteCall(), subscriber.next(value)),
        error: (error) => subscriber.error(error),
        complete: () => subscriber.complete(),
      }),
    );
    return () => void (wasCalled && source.unsubscribe());
  });
}

/** Around the handler itself, whose promise goes on when nobody is subscribed any more. */
export function holdWhileRunning(callHandler: () => unknown): unknown {
  const result = callHandler();
  const release = onHandlerCall.getStore()?.();
  // Only a real promise: a second `then` would run a lazy database query twice.
  if (release && types.isPromise(result)) result.then(release, release);
  else release?.();
  return result;
}

function holdWhileSubscribed(request: LimitedRequest, stream: AsyncIterable<unknown>): AsyncIterable<unknown> {
  const end = hold(request);
  const release = (): void => (stopListening(), end());
  const stopListening = graphql.onLeave(request.args, release);
  if (graphql.hasLeft(request.args)) release();
  return releasingAtEnd(stream, release);
}

function isSubscription({ route, args }: LimitedRequest, value: unknown): value is AsyncIterable<unknown> {
  if (route.transport !== graphql) return false;
  return args.at(-1).operation?.operation === 'subscription' && Symbol.asyncIterator in Object(value);
}

function hold(request: LimitedRequest): Release {
  const releases = [request, ...request.parents].map((each) => each.hold());
  return () => releases.forEach((release) => release());
}
