// What the steps that reserve limits have in common.
import type { Refusal, Reservation } from '../../../limiter/reservation.js';
import type { LimitDemand } from '../callbacks/answers.js';
import type { RequestState } from '../request-state.js';

export type LimitRefusal = Refusal<LimitDemand>;

/** How a step has ended. After `'left'`, there is nobody to answer. */
export type Verdict = 'admitted' | 'left' | LimitRefusal;

export type Step = (request: RequestState) => Promise<Verdict>;

/** Adds the charges to the request. Those of a refusal are added too, because the headers list them. */
export function addCharges(request: RequestState, reserved: Reservation<LimitDemand>): Verdict {
  request.reservation.add(reserved);
  return reserved.refusal ?? 'admitted';
}
