import type { Charge } from '../../../limiter/charge.js';
import type { Reservation } from '../../../limiter/reservation.js';
import type { Caller, LimitDemand } from '../callbacks/callbacks.js';

/** A request whose turn was in time is not refused because those before it have left this much too late. */
const GRACE_MS = 100;

/**
 * Holds a call until its turns in leaky buckets have come, and the limits that it waits for have room.
 * Resolves to undefined if it has to wait, and its client leaves. A call that finds room goes on without its client.
 * @param onWait Called when it is known that the call has to wait.
 */
export async function waitForTurn(
  { limiter, route, args }: Caller,
  demands: readonly LimitDemand[],
  held: readonly Charge<LimitDemand>[],
  onWait: () => void,
): Promise<Reservation<LimitDemand> | undefined> {
  const { transport } = route;
  const left = new AbortController();
  let stopListening: (() => void) | undefined;
  let hasEnded = false;
  const followClient = (): void => {
    if (hasEnded) return;
    onWait();
    if (transport.hasLeft(args)) left.abort();
    else stopListening = transport.onLeave(args, () => left.abort());
  };

  const turnInMs = Math.max(0, ...held.map(({ turnAt }) => turnAt - limiter.engine.clock.now()));
  const maxWaitMs = transport.events ? Infinity : maxWaitOf(held, demands, turnInMs);
  try {
    return await limiter.reserve(demands, { signal: left.signal, maxWaitMs, held, onWait: followClient });
  } catch (error) {
    if (!left.signal.aborted) throw error;
    for (const charge of held) void charge.refund();
    return undefined;
  } finally {
    hasEnded = true;
    stopListening?.();
  }
}

function maxWaitOf(held: readonly Charge<LimitDemand>[], demands: readonly LimitDemand[], turnInMs: number): number {
  // The wait for a slot begins when the request's turn has come.
  if (demands.length > 0) return turnInMs + Math.min(...demands.map(({ rule }) => rule.maxWaitMs));
  return GRACE_MS + Math.max(...held.map(({ demand }) => demand.limit.rule.maxWaitMs));
}
