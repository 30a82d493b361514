import { RateLimitException } from '../limiter/rate-limit.exception.js';
import { events } from '../transport/events.js';
import type { LimitDemand } from './callbacks.js';
import type { Charge } from './charge.js';
import type { LimitedRequest } from './limited-request.js';
import { Refusal } from './refuse.js';

/**
 * Holds a request until its turns in leaky buckets have come and the limits that it waits for have room.
 * Resolves to false if its client leaves meanwhile.
 */
export async function waitForTurn(request: LimitedRequest, demands: readonly LimitDemand[]): Promise<boolean> {
  const { runtime, route, args } = request;
  const { room, clock } = runtime.limiter;
  const held = request.charges.filter(({ isHeld }) => isHeld);
  let booked = held.map(({ reservation }) => reservation);
  const turnInMs = Math.max(0, ...booked.map(({ turnAt }) => turnAt - clock.now()));

  const left = new AbortController();
  // A socket's last message is still meant if it need not wait, though its sender has hung up since.
  const needsClient = turnInMs > 0 || demands.length > 0 || route.transport.response(args) !== undefined;
  if (needsClient && route.transport.hasLeft(args)) left.abort();
  const stopListening = needsClient ? route.transport.onLeave(args, () => left.abort()) : undefined;
  const options = {
    signal: left.signal,
    maxWaitMs: route.transport === events ? Infinity : maxWaitOf(held, demands, turnInMs),
  };
  try {
    // One wait takes either buckets that are booked or buckets that are not. Only events can have both.
    if (booked.length > 0 && demands.some(({ rule }) => rule.drainMs(1) > 0)) {
      await room.wait([], { ...options, booked });
      booked = [];
    }
    const reservations = await room.wait(demands, { ...options, booked });
    reservations.forEach((reservation, i) => request.add(demands[i], reservation));
  } catch (error) {
    if (!(error instanceof RateLimitException)) return left.signal.aborted ? request.leave() : Promise.reject(error);
    const all = [...demands, ...held.map(({ demand }) => demand)];
    throw new Refusal(all.find(({ rule }) => rule.name === error.decision.name) ?? all[0], error.decision);
  } finally {
    stopListening?.();
  }
  return request.admit();
}

function maxWaitOf(held: readonly Charge[], demands: readonly LimitDemand[], turnInMs: number): number {
  // The wait for a slot begins when the request's turn has come.
  if (demands.length > 0) return turnInMs + Math.min(...demands.map(({ rule }) => rule.maxWaitMs));
  return Math.max(...held.map(({ limit }) => limit.rule.maxWaitMs));
}
