// Puts a limit into words, for the description of a Swagger operation.
import { hasPlan } from '../../../config/parse-limit.js';
import type { RouteLimit } from '../../../guard/request/route/route-limit.js';

const FIRST_STATUS = 200;
const FIRST_FAILURE = 400;
const LAST_STATUS = 599;
const STATUSES = Array.from({ length: LAST_STATUS - FIRST_STATUS + 1 }, (_, i) => FIRST_STATUS + i);
/** We name no more statuses than this. */
const MAX_LISTED = 5;

/** One item of a Markdown list. */
export function describeLimit(limit: RouteLimit): string {
  const { kind, rule, label, cost, key, counts } = limit;
  const forWhom = key ? '' : ', for each address';
  const sentences = [`${kind.explain(rule)}${forWhom}.`];
  if (typeof cost !== 'number') sentences.push('The cost depends on the request.');
  else if (cost !== 1) sentences.push(`A request costs ${cost}.`);
  if (counts) sentences.push(describeCount(counts));
  if (hasPlan(limit)) sentences.push('Your plan may have other numbers.');

  const name: string = JSON.parse(label);
  return `- ${asPlainText(name)}: ${sentences.join(' ')}`;
}

/** `count` may be any function of the status, so we try it on each. */
function describeCount(counts: (status: number) => boolean): string {
  const counted = STATUSES.filter((status) => counts(status));
  const countsExactly = (isExpected: (status: number) => boolean): boolean =>
    STATUSES.every((status) => counted.includes(status) === isExpected(status));

  if (countsExactly((status) => status < FIRST_FAILURE)) return 'Only successful requests count.';
  if (countsExactly((status) => status >= FIRST_FAILURE)) return 'Only failed requests count.';
  if (counted.length <= MAX_LISTED) return `Only responses with status ${counted.join(' or ')} count.`;
  return 'Only some responses count.';
}

/** A name is the user's text, so it must not become Markdown or HTML. */
function asPlainText(name: string): string {
  return name.replace(/[^\w -]|_/g, (symbol) => `&#${symbol.charCodeAt(0)};`);
}
