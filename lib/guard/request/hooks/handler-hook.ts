// Nest has no hook around the interceptors and the handler together, so we wrap the method with which it runs them.
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';
import { defer, isObservable } from 'rxjs';
import { wrapMethod } from '../../nest.js';
import { limitedRequestAmong } from '../attachment.js';
import { type HandlerCall, holdWhileHandled } from '../slots/handler.js';

/** The places of the parameters of `InterceptorsConsumer.intercept`. */
const INTERCEPTORS = 0;
const ARGS = 1;
const CALL_HANDLER = 4;

export function watchHandlers(): void {
  wrapMethod(InterceptorsConsumer, 'intercept', (_, parameters, intercept) => {
    const args = parameters[ARGS];
    const request = limitedRequestAmong(args);
    if (!request) return intercept();

    const { transport, holdsSlots } = request.route;
    const mayBeSkipped = transport.quirks?.skipsDepartedClients && transport.hasLeft(args);
    const run = mayBeSkipped ? () => startAnyway(intercept) : intercept;
    if (!holdsSlots) return run();

    const call: HandlerCall = {
      run,
      hasInterceptors: parameters[INTERCEPTORS]?.length > 0,
      wrapHandler(around) {
        const callHandler = parameters[CALL_HANDLER];
        parameters[CALL_HANDLER] = () => around(callHandler);
      },
    };
    return holdWhileHandled(request, call);
  });
}

/**
 * Behind an interceptor, a handler starts only when Nest subscribes to its result. Nest does not if the client has hung
 * up during our check. Without the check it would have, and would have unsubscribed soon after. So we do the same.
 */
async function startAnyway(intercept: () => unknown): Promise<unknown> {
  const result = await intercept();
  if (!isObservable(result)) return result;

  let isStarted = false;
  setImmediate(() => {
    if (isStarted) return;
    // There is nobody to send an error to.
    const subscription = result.subscribe({ error: () => {} });
    setImmediate(() => subscription.unsubscribe());
  });
  return defer(() => {
    isStarted = true;
    return result;
  });
}
