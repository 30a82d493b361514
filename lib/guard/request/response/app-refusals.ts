// The headers for `throw new RateLimitException(decision)`, where the decision came from the service.
import type { ServerResponse } from 'node:http';
import type { Decision } from '../../../core/decision.js';
import type { Rule } from '../../../core/rule.js';
import type { Limiter } from '../../../limiter/limiter.js';
import { isUnlisted, RateLimitException } from '../../../limiter/rate-limit.exception.js';
import {
  capacityParameter,
  hasLegacyHeaders,
  hasStandardHeaders,
  stateParameters,
  windowParameter,
  writeLegacy,
  writeRetryAfter,
} from './headers.js';
import { labelOf } from './labels.js';

/** One item of a list in our headers: a name in quotes, and its parameters. */
const ITEM = /"(?:[^"\\]|\\.)*"[^,]*/g;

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
  if (hasStandardHeaders(style)) addToStandard(response, refusal, limiter.engine.backend.now());
}

function addToStandard(response: ServerResponse, { decision, rule }: AppRefusal, now: number): void {
  const label = labelOf(rule.name);
  let policy = capacityParameter(decision.capacity);
  // A decision does not tell the window of a plan or an override.
  const hasDeclaredNumbers = decision.capacity === rule.capacity;
  if (hasDeclaredNumbers) {
    const emptyState = rule.read(undefined, now, { type: 'reset' });
    policy += `;${windowParameter(rule.windowMs(emptyState))}`;
  }
  setItem(response, 'ratelimit-policy', label, policy);

  const moreInMs = decision.retryAfterMs === Infinity ? decision.resetAfterMs : decision.retryAfterMs;
  setItem(response, 'ratelimit', label, stateParameters(decision.remaining, moreInMs));
}

function setItem(response: ServerResponse, header: string, label: string, parameters: string): void {
  const items = String(response.getHeader(header) ?? '').match(ITEM) ?? [];
  const others = items.filter((item) => !item.startsWith(`${label};`));
  response.setHeader(header, [...others, `${label};${parameters}`].join(', '));
}
