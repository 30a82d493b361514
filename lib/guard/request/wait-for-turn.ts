import type { Charge } from '../../limiter/charge.js';
import type { Limiter } from '../../limiter/limiter.js';
import type { Reservation } from '../../limiter/reservation.js';
import type { Args } from '../nest.js';
import type { LimitDemand } from './callbacks.js';
import type { Transport } from './transport.js';

/** A request whose turn was in time is not refused because those before it have left this much too late. */
const GRACE_MS = 100;

/**
 * Holds a call until its turns in leaky buckets have come, and the limits that it waits for have room.
 * Resolves to undefined if its client leaves meanwhile.
 */
export async function waitForTurn(
  limiter: Limiter,
  transport: Transport,
  args: Args,
  demands: readonly LimitDemand[],
  held: readonly Charge<LimitDemand>[],
): Promise<Reservation<LimitDemand> | undefined> {
  const turnInMs = Math.max(0, ...held.map(({ turnAt }) => turnAt - limiter.ledger.clock.now()));
  const left = new AbortController();
  // A socket's last message is still meant if it need not wait, though its sender has hung up since.
  const needsClient = turnInMs > 0 || demands.length > 0 || transport.response(args) !== undefined;
  if (needsClient && transport.hasLeft(args)) left.abort();
  const stopListening = needsClient ? transport.onLeave(args, () => left.abort()) : undefined;
  const maxWaitMs = transport.waitsAlways ? Infinity : maxWaitOf(held, demands, turnInMs);
  try {
    return await limiter.reserve(demands, { signal: left.signal, maxWaitMs, held });
  } catch (error) {
    if (!left.signal.aborted) throw error;
    for (const charge of held) void charge.refund();
    return undefined;
  } finally {
    stopListening?.();
  }
}

function maxWaitOf(held: readonly Charge<LimitDemand>[], demands: readonly LimitDemand[], turnInMs: number): number {
  // The wait for a slot begins when the request's turn has come.
  if (demands.length > 0) return turnInMs + Math.min(...demands.map(({ rule }) => rule.maxWaitMs));
  return GRACE_MS + Math.max(...held.map(({ demand }) => demand.limit.rule.maxWaitMs));
}
