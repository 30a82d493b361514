// Keeps a request's slots taken from its last guard until its handler, and any stream that it gives, has ended.
//
// An interceptor cannot do that: once a timeout has unsubscribed it, nothing tells it when the handler ends. So
// handler-hook.ts calls us.
import { concatMap, defer, dematerialize, finalize, isObservable, map, materialize, type Observable } from 'rxjs';
import { LEASE_MS } from '../../../core/action.js';
import { logOnce } from '../../../limiter/logger.js';
import { type Args, unknownNest } from '../../nest.js';
import type { Release } from './holds.js';
import type { LimitedRequest } from '../limited-request.js';
import { detach } from '../attachment.js';
import type { Route } from '../route/route.js';

/** The routes for which Nest has called our wrapper. */
const confirmed = new WeakSet<Route>();
/** The holds of requests that have passed the guards, and have not reached the wrapper yet. */
const beforeHandler = new WeakMap<LimitedRequest, () => void>();

/** After the last guard. */
export function holdUntilHandled(request: LimitedRequest): true {
  const { route, runtime } = request;
  if (route.transport.ending && confirmed.has(route)) return true;
  const release = request.holdAll();
  const giveUp = (): void => {
    if (!confirmed.has(route)) logOnce('error', route, 'slots', unknownNest(`when ${route.place} ends`).message);
    void request.releaseGuards?.();
    void release();
  };
  const cancelTimer = runtime.limiter.engine.clock.schedule(LEASE_MS, giveUp, { background: true });
  beforeHandler.set(request, () => {
    cancelTimer();
    void release();
  });
  return true;
}

/** The result is kept back until the slots are free. So a client that waits for it is never refused its own slot. */
export async function holdWhileHandled(
  request: LimitedRequest,
  parameters: Args,
  intercept: () => unknown,
): Promise<unknown> {
  const { route, args } = request;
  const { transport } = route;
  const release = request.holdAll();
  confirmed.add(route);
  detach(request);
  beforeHandler.get(request)?.();
  void request.releaseGuards?.();
  request.releaseGuards = undefined;
  if (transport.ending?.answersWithResult(args)) void request.releaseResponse?.();

  let running = 0;
  const [interceptors, , , , callHandler] = parameters;
  // Without interceptors, the result is that of the handler itself.
  if (interceptors?.length > 0) {
    parameters[4] = (): Promise<unknown> => {
      const releaseHandler = request.holdAll();
      const onEnd = (): void => void (running--, releaseHandler());
      const handled: Promise<unknown> = callHandler();
      running++;
      handled.then(onEnd, onEnd);
      return handled;
    };
  }
  const abandon = (): void => request.holds.abandon();
  const stopListening = transport.ending || transport.broker ? undefined : transport.onLeave(args, abandon);
  if (stopListening && transport.hasLeft(args)) abandon();
  const end = (releaseResult: Release): Promise<unknown> | undefined => {
    stopListening?.();
    if (running > 0 && !transport.ending) abandon();
    return releaseResult();
  };
  const holdResult = (value: unknown): unknown =>
    transport.streams?.holdResult(args, value, () => request.holdAll()) ?? value;

  let result: unknown;
  try {
    result = await intercept();
    if (!isObservable(result)) return holdResult(result);
  } finally {
    // Nest subscribes at once, or never if the client has left.
    if (isObservable(result)) setImmediate(release);
    else await end(release);
  }
  const values = result.pipe(map(holdResult));
  return defer(() => {
    const releaseResult = request.holdAll();
    void release();
    return endingFirst(values, () => end(releaseResult));
  });
}

/** The same values. If the stream ends right after one, that value is passed on only once `onEnd` has finished. */
function endingFirst(source: Observable<unknown>, onEnd: () => Promise<unknown> | undefined): Observable<unknown> {
  let ending: Promise<unknown> | undefined;
  return source.pipe(
    finalize(() => (ending = onEnd())),
    materialize(),
    concatMap(async (notification) => {
      await Promise.resolve();
      await ending;
      return notification;
    }),
    dematerialize(),
  );
}
