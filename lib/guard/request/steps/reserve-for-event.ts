// Step 4 for an event, which is not refused while there is a way to keep it.
import type { RequestState } from '../request-state.js';
import { mayDrop } from './refuse.js';
import { reserveRest } from './reserve-rest.js';
import type { Verdict } from './verdict.js';

/** Repeats the last check for as long as the transport keeps the event. The callbacks run again each time. */
export async function reserveForEvent(request: RequestState): Promise<Verdict> {
  const { route, args, reservation } = request;
  const { transport } = route;
  while (true) {
    const verdict = await reserveRest(request);
    if (verdict === 'admitted' || verdict === 'left' || mayDrop(request, verdict)) return verdict;

    const pause = transport.events!.beforeRetry(args, verdict.decision);
    if (!pause) return verdict;
    await Promise.all([reservation.withdrawAll(), pause]);
    if (transport.hasLeft(args)) return 'left';
    request.postponeLimits();
  }
}
