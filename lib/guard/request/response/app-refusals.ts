// The headers for `throw new RateLimitException(decision)`, where the decision came from the service.
import type { ServerResponse } from 'node:http';
import type { Decision } from '../../../core/decision.js';
import type { Rule } from '../../../core/rule.js';
import type { Limiter } from '../../../limiter/limiter.js';
import { isUnlisted, RateLimitException, toSeconds } from '../../../limiter/rate-limit.exception.js';
import { labelOf, whole, windowOf, writeLegacy, writeRetryAfter } from './headers.js';

/** One item of a list in our headers: a name in quotes, and its parameters. */
const ITEM = /"(?:[^"\\]|\\.)*"[^,]*/g;

/** By response, because the guard writes its headers again after a refund. */
const refusals = new WeakMap<ServerResponse, { readonly decision: Decision; readonly rule: Rule }>();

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
export function listAppRefusal(response: ServerResponse, { settings, engine }: Limiter): void {
  const refusal = refusals.get(response);
  if (!refusal || !settings.headers) return;
  const { decision, rule } = refusal;
  if (settings.headers !== 'standard') writeLegacy(response, decision);
  if (settings.headers === 'legacy') return;

  const emptyState = rule.read(undefined, engine.backend.now(), { type: 'reset' });
  // A decision does not tell the window of a plan or an override.
  const window = decision.capacity === rule.capacity ? `;${windowOf(rule.windowMs(emptyState))}` : '';
  const moreInMs = decision.retryAfterMs === Infinity ? decision.resetAfterMs : decision.retryAfterMs;
  const label = labelOf(rule.name);
  setItem(response, 'ratelimit-policy', label, `q=${whole(decision.capacity)}${window}`);
  setItem(response, 'ratelimit', label, `r=${whole(decision.remaining)};t=${toSeconds(moreInMs)}`);
}

function setItem(response: ServerResponse, header: string, label: string, parameters: string): void {
  const items = String(response.getHeader(header) ?? '').match(ITEM) ?? [];
  const others = items.filter((item) => !item.startsWith(`${label};`));
  response.setHeader(header, [...others, `${label};${parameters}`].join(', '));
}
