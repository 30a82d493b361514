import { unavailable } from '../core/decision.js';
import type { Demand } from '../core/operation.js';
import type { Limiter } from './limiter.js';
import { onAbort } from './queue/on-abort.js';
import { LONGEST_TIMER_MS } from './queue/queue.js';
import { Reservation } from './reservation.js';
import type { Wait } from './waiting.js';

/** A `maxWait` of 0 means not to wait for a turn. It cannot mean that a plan may take no time. */
const PLAN_WITHOUT_WAIT_MS = 1000;

/**
 * Waits for a call's plans, and then for its turn. `maxWait`, the signal and the call's place in the order cover both.
 * @param declared The demand that a refusal names if the plans do not come in time.
 */
export async function reserveWithPlans(
  limiter: Limiter,
  planned: Promise<Demand[]>,
  declared: Demand,
  wait: Wait,
): Promise<Reservation> {
  const { engine, queue } = limiter;
  const { maxWaitMs, signal } = wait;
  const order = queue.nextOrder();
  const startedAt = engine.clock.now();
  let cancelTimer: (() => void) | undefined;
  let stopListening: (() => void) | undefined;
  const demands = await new Promise<Demand[] | undefined>((resolve, reject) => {
    planned.then(resolve, reject);
    if (signal) stopListening = onAbort(signal, () => reject(signal.reason));
    if (maxWaitMs >= LONGEST_TIMER_MS) return;
    cancelTimer = engine.clock.schedule(maxWaitMs || PLAN_WITHOUT_WAIT_MS, () => resolve(undefined));
  }).finally(() => {
    cancelTimer?.();
    stopListening?.();
  });

  const leftMs = Math.max(0, maxWaitMs - (engine.clock.now() - startedAt));
  if (demands) return limiter.reserve(demands, { ...wait, order, maxWaitMs: leftMs });
  const decision = unavailable(declared.rule);
  limiter.reporter.reportFailedWait(decision, declared, engine.backend.now());
  return new Reservation([], { demand: declared, decision, why: '"planByKey" did not answer within "maxWait"' });
}
