// The headers for `throw new RateLimitException(decision)`, where the decision came from the service.
import type { ServerResponse } from 'node:http';
import type { Decision } from '../../../core/decision.js';
import type { Rule } from '../../../core/rule.js';
import type { Limiter } from '../../../limiter/limiter.js';
import { isUnlisted, RateLimitException } from '../../../limiter/rate-limit.exception.js';
import { type Draft, draftOf } from './drafts.js';
import {
  capacityParameter,
  hasLegacyHeaders,
  stateParameters,
  windowParameter,
  writeLegacy,
  writeRetryAfter,
} from './headers.js';
import { labelOf } from './labels.js';

/** One item of a list in our headers: a name in quotes, and its parameters. */
const ITEM = /"(?:[^"\\]|\\.)*"[^,]*/g;

interface Item {
  readonly label: string;
  readonly parameters: string;
}

interface AppRefusal {
  readonly decision: Decision;
  readonly rule: Rule;
}

/** We keep these, because the guard writes its headers again after a refund. */
const refusals = new WeakMap<ServerResponse, AppRefusal>();

/** Writes the headers for an exception that is about to be sent, if it is a refusal. */
export function writeRefusal(response: ServerResponse | undefined, error: unknown, limiter: Limiter): void {
  if (!response || !(error instanceof RateLimitException)) return;
  writeRetryAfter(response, error);

  const { decision } = error;
  if (isUnlisted(error) || decision.reason === 'unavailable') return;
  const limit = limiter.registry.lastUsed(decision.name);
  // Class and method names are not for clients.
  if (!limit?.named) return;
  refusals.set(response, { decision, rule: limit.rule });
  listAppRefusal(response, limiter);
}

/** Adds the limit that the app has refused by, if there is one, to those that the guard has listed. */
export function listAppRefusal(response: ServerResponse, limiter: Limiter): void {
  const refusal = refusals.get(response);
  if (!refusal) return;
  const style = limiter.settings.headers;
  if (hasLegacyHeaders(style)) writeLegacy(response, refusal.decision);
  const draft = draftOf(style);
  if (draft) addToStandard(response, draft, refusal, limiter.engine.backend.now());
}

function addToStandard(response: ServerResponse, draft: Draft, { decision, rule }: AppRefusal, now: number): void {
  const label = labelOf(rule.name);
  let policy = capacityParameter(decision.capacity);
  // A decision does not tell the window of a plan or an override.
  const hasDeclaredNumbers = decision.capacity === rule.capacity;
  if (hasDeclaredNumbers) {
    const emptyState = rule.read(undefined, now, { type: 'reset' });
    policy += `;${windowParameter(rule.windowMs(emptyState))}`;
  }
  setItem(response, 'ratelimit-policy', draft, { label, parameters: policy });

  const moreInMs = decision.retryAfterMs === Infinity ? decision.resetAfterMs : decision.retryAfterMs;
  const state = stateParameters(draft, decision.remaining, moreInMs);
  setItem(response, 'ratelimit', draft, { label, parameters: state });
}

function setItem(response: ServerResponse, header: string, draft: Draft, { label, parameters }: Item): void {
  const items = String(response.getHeader(header) ?? '').match(ITEM) ?? [];
  const start = `${draft.policyOf(label)};`;
  const others = items.filter((item) => !draft.policyOf(item).startsWith(start));
  response.setHeader(header, [...others, `${label};${parameters}`].join(', '));
}
