// Keeps a request's slots taken from its last guard until its handler, and any stream that it gives, has ended.
//
// An interceptor cannot do that: once a timeout has unsubscribed it, nothing tells it when the handler ends. So
// hooks/handler-hook.ts calls this file.
import { concatMap, defer, dematerialize, finalize, isObservable, map, materialize, type Observable } from 'rxjs';
import { LEASE_MS } from '../../../core/action.js';
import { logOnce } from '../../../limiter/logger.js';
import { unknownNest } from '../../nest.js';
import { detach } from '../attachment.js';
import type { LimitedRequest } from '../limited-request.js';
import type { Route } from '../route/route.js';
import type { Release } from './holds.js';

/** Nest's call of a handler, with its interceptors. */
export interface HandlerCall {
  readonly hasInterceptors: boolean;
  /** Puts a function between the interceptors and the handler. Call it before `run`. */
  wrapHandler(around: (callHandler: () => Promise<unknown>) => Promise<unknown>): void;
  run(): unknown;
}

/** The routes for which Nest has called our hook, which shows that the hook works. */
const confirmed = new WeakSet<Route>();
/** For each request that is between its last guard and our hook, the function that ends that hold. */
const beforeHandler = new WeakMap<LimitedRequest, () => void>();

/** Call it after the last guard. If Nest never calls our hook, a timer frees the slots and logs an error. */
export function holdUntilHandled(request: LimitedRequest): void {
  const { route, limiter } = request;
  // The holds of response.ts cover this time already.
  if (route.transport.ending && confirmed.has(route)) return;

  const release = request.holdSlots();
  const giveUp = (): void => {
    if (!confirmed.has(route)) logOnce('error', route, 'slots', unknownNest(`when ${route.place} ends`).message);
    void request.holds.releaseGuards?.();
    void release();
  };
  const cancelTimer = limiter.engine.clock.schedule(LEASE_MS, giveUp, { background: true });
  beforeHandler.set(request, () => {
    cancelTimer();
    void release();
  });
}

/** The result is kept back until the slots are free. So a client that waits for it is never refused its own slot. */
export async function holdWhileHandled(request: LimitedRequest, call: HandlerCall): Promise<unknown> {
  const releaseCall = request.holdSlots();
  confirmed.add(request.route);
  detach(request);
  releaseEarlierHolds(request);

  const handling = new Handling(request);
  // Without interceptors, the result is that of the handler itself, so the handler needs no hold of its own.
  if (call.hasInterceptors) call.wrapHandler((callHandler) => handling.holdHandler(callHandler));

  let result: unknown;
  try {
    result = await call.run();
    if (!isObservable(result)) return handling.holdStream(result);
  } finally {
    // Nest subscribes to an Observable at once, or never if the client has left.
    if (isObservable(result)) setImmediate(releaseCall);
    else await handling.end(releaseCall);
  }

  const values = result.pipe(map((value) => handling.holdStream(value)));
  return defer(() => {
    const releaseSubscription = request.holdSlots();
    void releaseCall();
    return endingFirst(values, () => handling.end(releaseSubscription));
  });
}

function releaseEarlierHolds(request: LimitedRequest): void {
  const { route, args, holds } = request;
  beforeHandler.get(request)?.();
  void holds.releaseGuards?.();
  holds.releaseGuards = undefined;
  if (route.transport.ending?.answersWithResult(args)) void holds.releaseResponse?.();
}

/** Follows one request from the start of its interceptors to its result. */
class Handling {
  /** How many calls of the handler are running. An interceptor that retries makes several. */
  private running = 0;
  private readonly stopListening: (() => void) | undefined;

  constructor(private readonly request: LimitedRequest) {
    const { route, args, holds } = request;
    const { transport } = route;
    // With an ending, response.ts notices a client that leaves. With a broker, there is no client that waits.
    if (transport.ending || transport.broker) return;
    this.stopListening = transport.onLeave(args, () => holds.abandon());
    if (transport.hasLeft(args)) holds.abandon();
  }

  /** An interceptor may answer while the handler runs on, as a timeout does. So the handler has a hold of its own. */
  holdHandler(callHandler: () => Promise<unknown>): Promise<unknown> {
    const release = this.request.holdSlots();
    const onEnd = (): void => {
      this.running--;
      void release();
    };
    const handled = callHandler();
    this.running++;
    handled.then(onEnd, onEnd);
    return handled;
  }

  /** Returns what Nest should send. If that is a stream, it has a hold until it ends. */
  holdStream(result: unknown): unknown {
    const { route, args } = this.request;
    return route.transport.streams?.holdResult(args, result, () => this.request.holdSlots()) ?? result;
  }

  /** The result is complete. */
  end(release: Release): Promise<unknown> | undefined {
    const { route, holds } = this.request;
    this.stopListening?.();
    // Nobody waits for a handler that still runs. With an ending, response.ts sees to that.
    if (this.running > 0 && !route.transport.ending) holds.abandon();
    return release();
  }
}

/** The same values. If the stream ends right after one, that value is passed on only once `onEnd` has finished. */
function endingFirst(source: Observable<unknown>, onEnd: () => Promise<unknown> | undefined): Observable<unknown> {
  let ending: Promise<unknown> | undefined;
  return source.pipe(
    finalize(() => {
      ending = onEnd();
    }),
    materialize(),
    concatMap(async (notification) => {
      // This gives the source time to end, if it does so right after this value.
      await Promise.resolve();
      await ending;
      return notification;
    }),
    dematerialize(),
  );
}
