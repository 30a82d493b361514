// A limit that waits for the app's guards never sees the requests that they reject. So that passwords cannot be guessed
// for free, those requests are counted in a second bucket, which is checked before the guards.
import { toReportedDecision } from '../core/decision.js';
import { relatedId } from '../core/id.js';
import { IpKey } from '../core/key.js';
import { adjust, take } from '../core/operation.js';
import type { Limiter } from '../limiter/limiter.js';
import type { EarlyAnswer, LimitDemand } from './callbacks.js';
import { counts } from './charge.js';
import type { LimitedRequest } from './limited-request.js';
import { Refusal } from './refuse.js';

/** What the second buckets are charged if the guards reject this request. */
export function possibleGuesses(request: LimitedRequest, answers: readonly EarlyAnswer[]): LimitDemand[] {
  const { limiter } = request.runtime;
  const { transport } = request.route;
  if (!answers.some((answer) => 'guess' in answer)) return [];
  return answers.flatMap((answer) => {
    if (answer.type !== 'later' || !answer.guess) return [];
    const { limit, guess } = answer;
    if (!limit.kind.limitsGuessing || limit.rule.dryRun) return [];
    const isValid = limiter.idOf(limit.rule, guess.key) !== undefined;
    const key = isValid ? guess.key! : request.address();
    // Messages have no address, so one sender's mistakes would lock out all the others.
    if (key instanceof IpKey && !transport.origin(request.args)) return [];
    const id = limiter.idOf(limit.rule, key)!;
    // An override of 0 is about the caller, who may turn out to have an override of their own.
    const overridden = limiter.overrides.apply(limit.rule, id);
    const rule = overridden.capacity > 0 ? overridden : limit.rule;
    return { limit, key, rule, id: relatedId(id, 'rejections'), cost: Math.min(guess.cost, rule.capacity) };
  });
}

/** The refusal, if one of the second buckets has no room for another guess. It charges nothing. */
export async function checkGuesses(limiter: Limiter, guesses: readonly LimitDemand[]): Promise<Refusal | undefined> {
  const outcomes = await limiter.apply(guesses.map(({ rule, id, cost }) => ({ ...take(rule, id, cost), units: 0 })));
  const index = outcomes.findIndex(({ reason }) => reason === 'exhausted' || reason === 'blocked');
  if (index < 0) return undefined;
  const [demand, latest] = [guesses[index], outcomes[index]];
  const decision = { ...toReportedDecision(latest), name: `${demand.rule.name}:rejected` };
  const label = JSON.stringify(`${JSON.parse(demand.limit.label)}:rejected`);
  limiter.report(decision, false);
  return new Refusal(demand, decision, { limit: { ...demand.limit, label }, latest });
}

/** The guards have rejected the request. A server error says nothing about the password. */
export function countGuesses(limiter: Limiter, guesses: readonly LimitDemand[], status: number): void {
  if (status < 400 || status > 499) return;
  const counted = guesses.filter(({ limit }) => counts(limit, status));
  if (counted.length > 0) void limiter.apply(counted.map(({ rule, id, cost }) => adjust(rule, id, cost)));
}
