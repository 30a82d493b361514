import { type Room, roomWithCapacity } from '../core/room.js';
import { Settings } from '../core/settings.js';
import type { AnyLimit, KnownKind } from '../kinds/index.js';
import { parseDefinition, type ParsedLimit, parseLimit } from './parse-limit.js';

export type Named<Options> = Options & { name: string };

/** A spread copies this property, so `{ ...limit, ...plan }` still knows what share of its capacity is reserved. */
const DECLARED = Symbol.for('nestjs-buckets:declared');

interface Declared {
  readonly tag: string;
  readonly room: Room;
}

/** Checks the options, and gives the frozen limit that a function like `tokenBucket` returns. */
export function defineLimit<Definition>(kind: KnownKind, options: { name: string }): Definition {
  const place = `${kind.factory}(${JSON.stringify(options?.name) ?? ''})`;
  const { rule } = parseLimit(place, kind, options);
  const numbers = { ...kind.normalize?.(rule, new Settings(place, options)), capacity: rule.capacity };
  const declared = rule.reserved > 0 && { [DECLARED]: { tag: rule.tag, room: rule.room } };
  return Object.freeze({ ...options, ...numbers, ...declared, kind: kind.name, name: rule.name }) as Definition;
}

/** Parses a limit that the service is given. It may be a spread with a plan's numbers: `{ ...limit, ...plan }`. */
export function parseWithPlan(place: string, given: AnyLimit): ParsedLimit {
  const limit = parseDefinition(place, given, { mayHavePlan: true });
  const { kind, rule } = limit;
  if (rule.reserved === 0) return limit;
  const declared = (given as { [DECLARED]?: Declared })[DECLARED];
  if (declared?.tag === rule.tag && declared.room.reserved === rule.reserved) {
    const share = { ...roomWithCapacity(declared.room, rule.capacity), declared: declared.room };
    return { ...limit, rule: kind.vary(rule, new Settings(place, {}), share) };
  }
  if (rule.capacity > 0 && rule.reserved >= rule.capacity) {
    new Settings(place, given).reject('reserved', `Give a number below "capacity", which is ${rule.capacity}.`);
  }
  return limit;
}
