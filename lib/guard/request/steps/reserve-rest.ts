// Step 4: the last check. It comes after the app's guards, if anything has to.
import type { Charge } from '../../../limiter/charge.js';
import { type EarlyAnswer, isPromise, type LimitDemand, trialDemandOf } from '../callbacks/answers.js';
import { askFinally } from '../callbacks/final-answer.js';
import { warnOfChangedAnswer } from '../callbacks/warnings.js';
import type { RequestState } from '../request-state.js';
import { isTakenBack } from './leave.js';
import { addCharges, type Verdict } from './verdict.js';
import { waitForTurn } from './wait-for-turn.js';

/** Reserves the limits that are not charged yet, and waits if they allow it. */
export async function reserveRest(request: RequestState): Promise<Verdict> {
  const { route, reservation } = request;
  const answers = request.takeAnswers();
  refundDeposits(request, answers);
  if (typeof route.priority === 'function') request.priority = await route.priority(request.req, request.ctx);

  const demands: LimitDemand[] = [];
  for (const early of answers) {
    if (early.type === 'final') continue;
    const answer = askFinally(early, request);
    // Most callbacks answer at once, and an `await` would cost a promise.
    const demand = isPromise(answer) ? await answer : answer;
    const charged = trialDemandOf(early);
    if (demand === charged) continue;

    if (early.type !== 'postponed') warnOfChangedAnswer(early.limit);
    if (charged) await reservation.withdraw(charged);
    if (demand) demands.push(demand);
  }

  // The limits that refuse come first, so that a request does not wait only to be refused.
  const refusing = route.waitsForRoom ? demands.filter((demand) => !waitsForRoom(demand)) : demands;
  if (refusing.length > 0) {
    const verdict = addCharges(request, await request.limiter.reserve(refusing));
    if (verdict !== 'admitted') return verdict;
  }

  const hasWaitingDemands = refusing.length < demands.length;
  if (hasWaitingDemands || reservation.charges.some(isHeld)) {
    const verdict = await waitForTurn(request, demands.filter(waitsForRoom), reservation.charges.filter(isHeld));
    if (verdict !== 'admitted') return verdict;
  }
  return isTakenBack(request) ? 'left' : 'admitted';
}

/** The guards have let the request pass. We need not wait: the refunds reach the store before the charges that follow. */
function refundDeposits({ reservation }: RequestState, answers: readonly EarlyAnswer[]): void {
  for (const early of answers) {
    if (early.type === 'postponed' && early.deposit) void reservation.withdraw(early.deposit);
  }
}

function waitsForRoom({ limit }: LimitDemand): boolean {
  return limit.waitsForRoom;
}

function isHeld(charge: Charge): boolean {
  return charge.isHeld;
}
