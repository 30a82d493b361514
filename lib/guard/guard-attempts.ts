import { toDecision, toReportedDecision } from '../core/decision.js';
import type { LabelledLimit } from '../transport/headers.js';
import { rawOf } from '../transport/http.js';
import { onClose } from '../transport/on-close.js';
import type { EarlyAnswer, LimitDemand } from './callbacks.js';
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

/** Throws if the guards have rejected too many requests like this one. Gives undefined if the client has left. */
export async function enterGuards(
  request: LimitedRequest,
  answers: readonly EarlyAnswer[],
): Promise<GuardAttempts | undefined> {
  const {
    runtime,
    route: { transport },
    args,
  } = request;
  const response = transport.response(args);
  const attempts = new GuardAttempts();
  for (const demand of guardedDemands(answers)) {
    const hasLeft = response && transport.hasLeft(args);
    const entering = hasLeft
      ? undefined
      : runtime.rejections.enter(demand, (listener) => transport.onLeave(args, listener));
    const entry = entering instanceof Promise ? await entering : entering;
    if (entry && 'pass' in entry) {
      attempts.all.push({ limit: demand.limit, attempt: entry });
      continue;
    }
    attempts.pass();
    if (!entry) return undefined;
    runtime.limiter.report(toReportedDecision(entry), false);
    throw new Refusal(demand, toDecision(entry), { limit: demand.limit, latest: entry });
  }
  const conclude = (): void => attempts.conclude();
  if (transport.onStatus) {
    transport.onEnd!(args, conclude);
  } else {
    // GraphQL needs the timer too: the response may be waiting for another field, which is waiting for this one.
    attempts.timer = setTimeout(conclude, GUARDS_TIMEOUT_MS).unref();
    if (response) onClose(rawOf(response), 'close', conclude);
  }
  return attempts;
}

/** In one order for all routes, so that two requests never wait for each other. */
function guardedDemands(answers: readonly EarlyAnswer[]): LimitDemand[] {
  const demands: LimitDemand[] = [];
  for (const answer of answers) {
    const demand = answer.type === 'later' ? answer.ifRejected : undefined;
    if (demand && !demand.rule.dryRun && demand.limit.kind !== 'concurrency') demands.push(demand);
  }
  return demands.length > 1 ? demands.sort((a, b) => (a.rule.tag < b.rule.tag ? -1 : 1)) : demands;
}
