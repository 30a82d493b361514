import { toDecision, toReportedDecision } from '../core/decision.js';
import type { LabelledLimit } from '../transport/headers.js';
import type { EarlyAnswer } from './callbacks.js';
import { counts } from './charge.js';
import type { LimitedRequest } from './limited-request.js';
import { Refusal } from './refuse.js';
import type { Attempt } from './rejections.js';

/** Where no response tells us, a request that has not passed the guards by now counts as rejected. */
const GUARDS_TIMEOUT_MS = 1000;

/** One request's attempts, for each of its postponed limits: see rejections.ts. */
export class GuardAttempts {
  readonly all: { limit: LabelledLimit; attempt: Attempt }[] = [];
  timer: NodeJS.Timeout | undefined;

  pass(): void {
    clearTimeout(this.timer);
    for (const { attempt } of this.all.splice(0)) attempt.pass();
  }

  /** The response went out without the guards having passed the request. */
  conclude(status?: number): void {
    for (const { limit, attempt } of this.all) {
      if (status === undefined || counts(limit, status)) attempt.reject();
      else attempt.pass();
    }
  }
}

/** Throws if the guards have rejected too many requests like this one. */
export async function enterGuards(request: LimitedRequest, answers: readonly EarlyAnswer[]): Promise<GuardAttempts> {
  const { runtime, route, args } = request;
  const attempts = new GuardAttempts();
  const demands = answers.flatMap((answer) => ('ifRejected' in answer && answer.ifRejected) || []);
  // In one order for all routes, so that two requests never wait for each other.
  for (const demand of demands.sort((a, b) => (a.rule.tag < b.rule.tag ? -1 : 1))) {
    if (demand.rule.dryRun || demand.limit.kind === 'concurrency') continue;
    const attempt = await runtime.rejections.enter(demand);
    if ('pass' in attempt) {
      attempts.all.push({ limit: demand.limit, attempt });
    } else {
      attempts.pass();
      runtime.limiter.report(toReportedDecision(attempt), false);
      throw new Refusal(demand, toDecision(attempt), { limit: demand.limit, latest: attempt });
    }
  }
  if (route.transport.onStatus) route.transport.onEnd!(args, () => attempts.conclude());
  else attempts.timer = setTimeout(() => attempts.conclude(), GUARDS_TIMEOUT_MS).unref();
  return attempts;
}
