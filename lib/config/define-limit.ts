// The objects that `tokenBucket` and the other such functions return: how we make one, and how we read it again.
import { type Room, roomWithCapacity } from '../core/room.js';
import type { Rule } from '../core/rule.js';
import { Settings } from '../core/settings.js';
import type { AnyLimit, KnownKind } from '../kinds/index.js';
import { parseDefinition, type ParsedLimit, parseLimit } from './parse-limit.js';

export type Named<Options> = Options & { name: string };

/** A spread copies this property, so `{ ...limit, ...plan }` still knows what share of its capacity is reserved. */
const DECLARED = Symbol.for('nestjs-buckets:declared');

/** A limit as it was defined, before a spread changed its numbers. */
interface Declared {
  readonly tag: string;
  readonly room: Room;
}

/**
 * Checks the options, and gives the frozen limit that a function like `tokenBucket` returns.
 * If a new kind's function does not compile here, add its definition to `AnyLimit`.
 */
export function defineLimit<Definition extends AnyLimit>(kind: KnownKind, options: { name: string }): Definition {
  const place = `${kind.factory}(${JSON.stringify(options?.name) ?? ''})`;
  const { rule } = parseLimit(place, kind, options);

  const definition = {
    ...options,
    ...kind.normalize?.(rule, new Settings(place, options)),
    capacity: rule.capacity,
    kind: kind.name,
    name: rule.name,
  };
  if (rule.hasReserve) Object.assign(definition, { [DECLARED]: { tag: rule.tag, room: rule.room } });
  return Object.freeze(definition) as Definition;
}

/** Parses a limit that the service is given. It may be a spread with a plan's numbers: `{ ...limit, ...plan }`. */
export function parseWithPlan(place: string, given: AnyLimit): ParsedLimit {
  const limit = parseDefinition(place, given, { mayHavePlan: true });
  const { kind, rule } = limit;
  if (!rule.hasReserve) return limit;

  // The reserve was declared for another capacity, so it keeps its share.
  const declared = declaredRoomOf(given, rule);
  if (declared) {
    const changes = { ...roomWithCapacity(declared, rule.capacity), declared };
    return { ...limit, rule: kind.vary(rule, new Settings(place, {}), changes) };
  }

  // The reserve was given for this capacity, so it must fit in it.
  if (!rule.hasNoCapacity && rule.reserved >= rule.capacity) {
    new Settings(place, given).reject('reserved', `Give a number below "capacity", which is ${rule.capacity}.`);
  }
  return limit;
}

/** The room that `given` was defined with. Undefined if a spread has given it another name or another `reserved`. */
function declaredRoomOf(given: AnyLimit, rule: Rule): Room | undefined {
  const declared = (given as { [DECLARED]?: Declared })[DECLARED];
  if (declared?.tag !== rule.tag) return undefined;
  return declared.room.reserved === rule.reserved ? declared.room : undefined;
}
