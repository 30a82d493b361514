import { Settings } from '../core/settings.js';
import type { AnyRequest, RateLimitContext } from '../kinds/options.js';

/** A request's priority, checked. */
export type ParsedPriority = number | ((req: AnyRequest, ctx: RateLimitContext) => Promise<number>);

export function readPriority(place: string, given: unknown): ParsedPriority {
  const read = (priority: unknown): number =>
    new Settings(place, { priority: typeof priority === 'boolean' ? Number(priority) : (priority ?? 0) }).number(
      'priority',
      'a number',
      Number.isFinite,
    );
  return typeof given === 'function' ? async (req, ctx) => read(await given(req, ctx)) : read(given);
}
