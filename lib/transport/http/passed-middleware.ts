// A request may pass our middleware more than once, and then our guard. A limit that several of them have is charged once.
import type { ParsedLimit } from '../../config/parse-limit.js';
import type { LimitedRequest } from '../../guard/request/limited-request.js';
import type { AnyRequest } from '../../kinds/options.js';
import { rawOf } from './request.js';

const PASSED = Symbol.for('nestjs-buckets:middleware');
const NONE: readonly LimitedRequest[] = [];

/** The checks that our middleware has made of this request. */
export function passedMiddleware(req: AnyRequest): readonly LimitedRequest[] {
  return rawOf(req)?.[PASSED] ?? NONE;
}

/** @param req Node's own request. */
export function notePassedMiddleware(req: AnyRequest, check: LimitedRequest): void {
  req[PASSED] = [...passedMiddleware(req), check];
}

export function notYetCharged<Limit extends ParsedLimit>(
  limits: readonly Limit[],
  earlier: readonly LimitedRequest[],
): readonly Limit[] {
  if (earlier.length === 0) return limits;
  const charges = earlier.flatMap(({ reservation }) => reservation.charges);
  const chargedTags = charges.map(({ demand }) => demand.rule.tag);
  return limits.filter(({ rule }) => !chargedTags.includes(rule.tag));
}
