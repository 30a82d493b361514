import { Settings } from '../core/settings.js';
import type { KnownKind } from '../kinds/index.js';
import { parseLimit } from './parse-limit.js';

export type Named<Options> = Options & { name: string };

/** Checks the options, and gives the frozen limit that a function like `tokenBucket` returns. */
export function defineLimit<Definition>(kind: KnownKind, options: { name: string }): Definition {
  const place = `${kind.factory}(${JSON.stringify(options?.name) ?? ''})`;
  const { rule } = parseLimit(place, kind, options);
  const numbers = { ...kind.normalize?.(rule, new Settings(place, options)), capacity: rule.capacity };
  return Object.freeze({ ...options, ...numbers, kind: kind.name, name: rule.name }) as Definition;
}
