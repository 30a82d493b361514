// The end of step 4, for a request that may have to wait.
import type { Charge } from '../../../limiter/charge.js';
import type { LimitDemand } from '../callbacks/answers.js';
import type { RequestState } from '../request-state.js';
import { pauseTicket } from '../shedding/ticket.js';
import { whenLeft } from '../when-left.js';
import { addCharges, type Verdict } from './verdict.js';

/** A request whose turn was in time is not refused because those before it have left this much too late. */
const GRACE_MS = 100;

/**
 * Waits until the request's turns in leaky buckets have come, and the other limits have room.
 * A request that has to wait ends when its client leaves. One that finds room goes on without its client.
 *
 * @param demands What it asks of the limits that make it wait for room.
 * @param held Its places in leaky buckets, which it has taken already.
 */
export async function waitForTurn(
  request: RequestState,
  demands: readonly LimitDemand[],
  held: readonly Charge<LimitDemand>[],
): Promise<Verdict> {
  const { limiter, route, args } = request;
  const { transport } = route;
  const { shedder } = request.runtime;
  let stopListening: (() => void) | undefined;
  let resumeTicket: (() => void) | undefined;
  let hasEnded = false;
  let hasLeft = false;

  const onWait = (cancel: () => void): void => {
    if (hasEnded) return;
    if (shedder) resumeTicket = pauseTicket(shedder, transport, args);
    // While the input is paused, we would not hear that the client leaves.
    request.resumeInput();

    stopListening = whenLeft(transport, args, () => {
      hasLeft = true;
      cancel();
    });
  };

  const maxWaitMs = maxWaitOf(request, demands, held);
  try {
    const reserved = await limiter.reserve(demands, { maxWaitMs, held, onWait });
    const verdict = addCharges(request, reserved);
    if (verdict === 'admitted') resumeTicket?.();
    return verdict;
  } catch (error) {
    if (!hasLeft) throw error;
    for (const charge of held) void charge.refund();
    return 'left';
  } finally {
    hasEnded = true;
    stopListening?.();
  }
}

function maxWaitOf(
  { limiter, route }: RequestState,
  demands: readonly LimitDemand[],
  held: readonly Charge<LimitDemand>[],
): number {
  if (route.transport.events) return Infinity;
  if (demands.length === 0) return GRACE_MS + Math.max(...held.map(({ demand }) => demand.limit.rule.maxWaitMs));

  // The wait for a slot begins when the request's turn has come.
  const now = limiter.engine.clock.now();
  const turnInMs = Math.max(0, ...held.map(({ turnAt }) => turnAt - now));
  return turnInMs + Math.min(...demands.map(({ rule }) => rule.maxWaitMs));
}
