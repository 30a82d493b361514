// Nest gives an event to every handler of its pattern, and joins their results. If a limit drops the event for one of
// them, the others must still decide what the broker is told.
import { Catch, type ExceptionFilter } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA } from '@nestjs/common/constants.js';
import { isObservable, type Observable, of, tap } from 'rxjs';
import { bind } from '../../guard/boot/declarations.js';
import type { Args } from '../../guard/nest.js';
import type { Delivery, EventHandler, RpcServer } from './delivery.js';

/** For each delivery that has several handlers: whether one of them has been skipped. */
const shared = new WeakMap<Delivery, { hasSkipped: boolean }>();

/** Ends one handler's call. The app's filters never get it, because an error of theirs would count for all handlers. */
export class SkippedHandler extends Error {}

@Catch(SkippedHandler)
class SkippedHandlerFilter implements ExceptionFilter {
  catch(): Observable<undefined> {
    return of(undefined);
  }
}

const filter = new SkippedHandlerFilter();

/** Nest tries a method's filters before all others, from last to first. So ours comes before those of the app. */
export function allowSkipping(handler: object): void {
  bind(EXCEPTION_FILTERS_METADATA, handler, filter, 'last');
}

/** If the delivery has other handlers too, notes that this one is skipped, and returns true. */
export function trySkipHandler(delivery: Delivery | undefined): boolean {
  const state = delivery && shared.get(delivery);
  if (!state) return false;
  state.hasSkipped = true;
  return true;
}

/** Wraps the handlers of each pattern that has several. */
export function followSharedPatterns(server: RpcServer, deliveryOf: (args: Args) => Delivery | undefined): void {
  const getHandler = server.getHandlerByPattern.bind(server);
  server.getHandlerByPattern = (pattern) => {
    const first = getHandler(pattern);
    if (!first?.next) return first;

    const wrapper = (...args: Args): Promise<unknown> => runHandlers(first, args, deliveryOf(args));
    // Nest reads a handler's properties too.
    return Object.assign(wrapper, first);
  };
}

/** The first handler runs the others. */
async function runHandlers(first: EventHandler, args: Args, delivery: Delivery | undefined): Promise<unknown> {
  if (!delivery) return first(...args);

  const state = { hasSkipped: false };
  shared.set(delivery, state);
  delivery.watchAnswers?.();
  const result = await first(...args);

  // The handler that was skipped may be the one that acknowledges.
  const acknowledgeIfSkipped = (): void => {
    if (state.hasSkipped) delivery.acknowledge();
  };
  return isObservable(result) ? result.pipe(tap({ complete: acknowledgeIfSkipped })) : result;
}
