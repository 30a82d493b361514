// Step 2: before the app's guards.
import { type EarlyAnswer, earlyDemandOf, type LimitDemand } from '../callbacks/answers.js';
import { askEarly, knownPostponement } from '../callbacks/early-answer.js';
import type { RequestState } from '../request-state.js';
import { watchStatus } from './status.js';
import { addCharges, type Verdict } from './verdict.js';

/** Reserves the limits that need nothing from the guards, and the deposits for the others. */
export async function reserveEarly(request: RequestState): Promise<Verdict> {
  const answers: EarlyAnswer[] = [];
  const demands: LimitDemand[] = [];
  for (const limit of request.limits) {
    const answer = knownPostponement(limit, request) ?? (await askEarly(limit, request));
    const demand = earlyDemandOf(answer);
    answers.push(answer);
    if (demand) demands.push(demand);
  }
  request.answers = answers;
  if (demands.length === 0) return 'admitted';

  const verdict = addCharges(request, await request.limiter.reserve(demands));
  if (verdict !== 'admitted') return verdict;

  // The status says whether a deposit is kept, so we need it also on a route that has no `count`.
  if (!request.route.watchesStatus && demands.some(({ counts }) => counts)) watchStatus(request);
  return 'admitted';
}
