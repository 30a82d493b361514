// The last step of a wait. The turn for some admitted takes has come, and we decide which waiter leaves with them.
import { Charge } from '../charge.js';
import type { Engine } from '../engine.js';
import { type Admission, hasDrained } from './admission.js';
import type { Waiter } from './line.js';
import { tryToUseTurns } from './stalls.js';

/** Admits the waiter that the takes were sent for, or another one in its place. If nobody can use them, it refunds them. */
export function handOver(engine: Engine, sentFor: Waiter, admission: Admission, now: number): void {
  const isInTime = tryToUseTurns(sentFor, admission, now);
  const recipient = isInTime ? recipientOf(sentFor) : undefined;
  if (recipient) admit(engine, recipient, admission);
  else refund(engine, sentFor, admission, now);
}

/** Whether the takes that were sent for `sentFor` are good for `waiter` too. */
export function canUseTakesOf(waiter: Waiter, sentFor: Waiter): boolean {
  if (waiter.demands.size !== sentFor.demands.size || waiter.priority < sentFor.priority) return false;
  for (const [line, taken] of sentFor.demands) {
    const needed = waiter.demands.get(line);
    // Under another plan, the same limit and key may have another capacity.
    if (needed?.rule.capacity !== taken.rule.capacity) return false;
    // We can give back a part of some tokens, but slots only all together.
    const costFits = needed.rule.holdsSlots ? needed.cost === taken.cost : needed.cost <= taken.cost;
    if (!costFits) return false;
  }
  return true;
}

function recipientOf(sentFor: Waiter): Waiter | undefined {
  const { first, lines } = sentFor.flow;
  const canReceive = (other: Waiter | undefined): boolean =>
    other !== undefined && isStillWaiting(other) && canUseTakesOf(other, sentFor);

  // Its caller has gone. The next waiter in its flow, or in one of its lines, gets the turn so that no rate is wasted.
  if (!isStillWaiting(sentFor)) return [first, ...lines.map((line) => line.firstParked)].find(canReceive);

  // An earlier call has come back to the flow since the takes were sent, and should go first.
  if (first && first.order < sentFor.order && canReceive(first)) return first;
  return sentFor;
}

function isStillWaiting({ stage, isCancelled }: Waiter): boolean {
  return stage !== 'done' && !isCancelled;
}

function admit(engine: Engine, waiter: Waiter, { grants }: Admission): void {
  const charges = grants.map(({ line, take, outcome }) => {
    const charge = new Charge(engine, waiter.demandIn(line), take, outcome);
    const correction = charge.fitToDemand();
    if (correction) line.forecast.onRefundSent(charge, take.cost - charge.demand.cost);
    return charge;
  });
  waiter.admit(charges);
}

function refund(engine: Engine, sentFor: Waiter, { grants }: Admission, now: number): void {
  for (const grant of grants) {
    // To refund what has drained would only load Redis, just when the process is behind.
    if (hasDrained(grant, now)) continue;
    const { line, take, outcome } = grant;
    const charge = new Charge(engine, sentFor.demandIn(line), take, outcome);
    const correction = charge.refund();
    if (correction) line.forecast.onRefundSent(charge, take.cost);
  }
}
