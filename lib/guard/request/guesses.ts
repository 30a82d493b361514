// A limit that waits for the app's guards never sees the requests that they reject. So that passwords cannot be guessed
// for free, those requests are counted in a second bucket, which is checked before the guards.
import { toReportedDecision } from '../../core/decision.js';
import { relatedId } from '../../core/id.js';
import { IpKey } from '../../core/key.js';
import { adjust, take } from '../../core/operation.js';
import { isCounted } from '../../limiter/charge.js';
import type { Ledger } from '../../limiter/ledger.js';
import type { Refusal } from '../../limiter/reservation.js';
import type { Caller, EarlyAnswer, LimitDemand } from './callbacks.js';
import type { LimitStatus } from './headers.js';

/** Its `status` is for the headers, if the limit has no charge on the request. */
export type GuardRefusal = Refusal<LimitDemand> & { readonly status?: LimitStatus };

/** What the second buckets are charged if the guards reject this request. */
export function guessesOf(caller: Caller, answers: readonly EarlyAnswer[], hasAddress: () => boolean): LimitDemand[] {
  const { limiter } = caller;
  return answers.flatMap((answer) => {
    if (answer.type !== 'later' || !answer.guess) return [];
    const { limit, guess } = answer;
    if (!limit.kind.limitsGuessing || limit.rule.dryRun) return [];
    const key = limiter.idOf(limit.rule, guess.key) ? guess.key! : caller.address();
    // Messages have no address, so one sender's mistakes would lock out all the others.
    if (key instanceof IpKey && !hasAddress()) return [];
    const id = limiter.idOf(limit.rule, key)!;
    // An override of 0 is about the caller, who may turn out to have an override of their own.
    const overridden = limiter.ledger.overrides.apply(limit.rule, id);
    const rule = overridden.capacity > 0 ? overridden : limit.rule;
    const cost = Math.min(guess.cost, rule.capacity);
    return { limit, key, rule, id: relatedId(id, 'rejections'), cost, priority: 0, counts: limit.counts };
  });
}

/** The refusal, if one of the second buckets has no room for another guess. It charges nothing. */
export async function checkGuesses(ledger: Ledger, guesses: readonly LimitDemand[]): Promise<GuardRefusal | undefined> {
  // With a priority, because nothing is reserved in a second bucket.
  const outcomes = await ledger.apply(guesses.map(({ rule, id, cost }) => ({ ...take(rule, id, cost, 1), units: 0 })));
  const index = outcomes.findIndex(({ reason }) => reason === 'exhausted' || reason === 'blocked');
  if (index < 0) return undefined;
  const [demand, latest] = [guesses[index], outcomes[index]];
  const decision = { ...toReportedDecision(latest), name: `${demand.rule.name}:rejected` };
  const label = JSON.stringify(`${JSON.parse(demand.limit.label)}:rejected`);
  ledger.report(decision, demand, false);
  return { demand, decision, status: { demand: { limit: { ...demand.limit, label } }, latest } };
}

/** The guards have rejected the request. A server error says nothing about the password. */
export function countGuesses(ledger: Ledger, guesses: readonly LimitDemand[], status: number = 0): void {
  if (status < 400 || status > 499) return;
  const counted = guesses.filter((guess) => isCounted(guess, status));
  if (counted.length > 0) void ledger.apply(counted.map(({ rule, id, cost }) => adjust(rule, id, cost)));
}
