// Keeps a request's slots taken from its last guard until its handler, and any stream that it gives, has ended.
import { AsyncLocalStorage } from 'node:async_hooks';
import { types } from 'node:util';
import type { CallHandler } from '@nestjs/common';
import { defer, finalize, Observable, Subscription } from 'rxjs';
import { LEASE_MS } from '../../core/action.js';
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
  if (route.transport.skipsDepartedClients && route.transport.hasLeft(args)) return request.leave();
  const release = request.holdAll();
  // An interceptor that comes before ours may answer by itself, and nothing tells us if it does.
  const cancelTimer = runtime.limiter.ledger.clock.schedule(LEASE_MS, release, true);
  beforeInterceptor.set(request, () => (cancelTimer(), release()));
  return true;
}

/** Around the app's interceptors. */
export function holdWhileIntercepted(request: LimitedRequest, next: CallHandler): Observable<unknown> {
  return defer(() => {
    const release = request.holdAll();
    beforeInterceptor.get(request)?.();
    const { route, args } = request;
    const result = next.handle();
    return (route.transport.holdResult?.(args, result, () => request.holdAll()) ?? result).pipe(finalize(release));
  });
}

/**
 * Around the pipes and the handler. A timeout, or a client that leaves, unsubscribes from them, but Nest still calls
 * the handler once its pipes have finished. So we stay subscribed until that call, or until a pipe throws.
 */
export function holdUntilCalled(request: LimitedRequest, next: CallHandler): Observable<unknown> {
  return new Observable((subscriber) => {
    const source = new Subscription(request.holdAll());
    let wasCalled = false;
    const noteCall = (): void => {
      wasCalled = true;
      if (subscriber.closed) source.unsubscribe();
    };
    const onCall = (): Release => {
      const release = request.holdAll();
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
