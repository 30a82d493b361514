import { Settings } from '../core/settings.js';
import type { AnyRequest, RateLimitContext } from '../kinds/options.js';

/** A request's priority, checked. */
export type ParsedPriority = number | ((req: AnyRequest, ctx: RateLimitContext) => Promise<number>);

/** A number is checked now. A callback is wrapped, so that each of its answers is checked. */
export function readPriority(place: string, given: unknown): ParsedPriority {
  if (typeof given !== 'function') return toPriority(place, given);
  return async (req, ctx) => toPriority(place, await given(req, ctx));
}

/** True is 1. False, null and undefined are 0. */
function toPriority(place: string, given: unknown): number {
  if (typeof given === 'boolean') return Number(given);

  const settings = new Settings(place, { priority: given ?? 0 });
  return settings.number('priority', 'a number', Number.isFinite);
}
