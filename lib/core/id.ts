// Ids name the states in a store.
import { detached, sha256 } from './key.js';

/** One caller of one limit. */
export interface Id {
  /** The limit's tag. Under `perHandler` it is one handler's tag, and in a related id it has a suffix. */
  readonly limit: string;
  /** Stands for the key: see `Callers`. */
  readonly caller: string;
  /** For a limit with `showKeys`: the key as text, which the store keeps as long as the state. */
  readonly shownKey?: string;
}

/** More state that belongs to a caller's limit. It is stored under the same id with a suffix. */
const SUFFIXES = {
  base: ':n',
  blocks: ':b',
  claims: ':q',
  counted: ':c',
  departures: ':d',
  refunds: ':r',
};

export function relatedId({ limit, caller }: Id, purpose: keyof typeof SUFFIXES): Id {
  return { limit: limit + SUFFIXES[purpose], caller };
}

export function isRelatedId({ limit }: Id): boolean {
  return limit.includes(':');
}

/** The id that a related id belongs to. Any other id is its own. */
export function mainIdOf({ limit, caller }: Id): Id {
  const [withoutSuffix] = limit.split(':', 1);
  return { limit: withoutSuffix, caller };
}

/** What `handlerTag` adds to a limit's tag. */
const HANDLER_PART = /\.[\w-]+/;
const HANDLER_HASH_LENGTH = 9;

/** Under `perHandler`: stands for one handler's count of a limit. */
export function handlerTag(limit: string, handlerIdentity: string): string {
  return `${limit}.${sha256(handlerIdentity, HANDLER_HASH_LENGTH)}`;
}

/** The id that all the handlers' counts belong to. Overrides are kept under it. */
export function withoutHandler(id: Id): Id {
  if (!id.limit.includes('.')) return id;
  return { limit: tagWithoutHandler(id.limit), caller: id.caller };
}

function tagWithoutHandler(tag: string): string {
  return tag.replace(HANDLER_PART, '');
}

/** A copy that is safe to keep for long: see `detached`. */
export function keptId({ limit, caller }: Id): Id {
  return { limit, caller: detached(caller) };
}

export function isSameId(one: Id, other: Id): boolean {
  return one.caller === other.caller && one.limit === other.limit;
}

/** The id as it is in a Redis key. The braces are a Cluster hash tag, so one caller's ids share a slot. */
export function idText({ limit, caller }: Id): string {
  return `{${caller}}${limit}`;
}

/** The reverse of `idText`. Undefined for other text. */
export function parseId(text: string): Id | undefined {
  const end = text.lastIndexOf('}');
  if (end < 0) return undefined;

  const caller = text.slice(1, end);
  const limit = text.slice(end + 1);
  return { limit: detached(limit), caller: detached(caller) };
}

/** A Map whose keys are ids. */
export class IdMap<V> {
  size = 0;
  private readonly limits = new Map<string, Map<string, V>>();

  get({ limit, caller }: Id): V | undefined {
    return this.limits.get(limit)?.get(caller);
  }

  has({ limit, caller }: Id): boolean {
    return this.limits.get(limit)?.has(caller) === true;
  }

  set({ limit, caller }: Id, value: V): void {
    let callers = this.limits.get(limit);
    if (!callers) {
      callers = new Map();
      this.limits.set(limit, callers);
    }

    const sizeBefore = callers.size;
    callers.set(caller, value);
    this.size += callers.size - sizeBefore;
  }

  delete({ limit, caller }: Id): boolean {
    const callers = this.limits.get(limit);
    if (!callers) return false;

    const wasThere = callers.delete(caller);
    if (!wasThere) return false;

    if (callers.size === 0) this.limits.delete(limit);
    this.size--;
    return true;
  }

  clear(): void {
    this.limits.clear();
    this.size = 0;
  }

  values(): V[] {
    return [...this.limits.values()].flatMap((callers) => [...callers.values()]);
  }

  /** The values for all the callers of one limit. It sees changes that are made while it is read. */
  valuesOf(limit: string): Iterable<V> {
    return this.limits.get(limit)?.values() ?? [];
  }

  /** This tag and, under `perHandler`, the tags of its handlers. Only the tags that have a value are listed. */
  tagsUnder(tag: string): string[] {
    return [...this.limits.keys()].filter((limit) => tagWithoutHandler(limit) === tag);
  }

  /** The ids as they are now. It is quick for any size, because each id is made only when it is read. */
  ids(): Generator<Id> {
    const copies = [...this.limits].map(([limit, callers]) => ({ limit, callers: [...callers.keys()] }));
    return idsIn(copies);
  }
}

function* idsIn(limits: { limit: string; callers: string[] }[]): Generator<Id> {
  for (const { limit, callers } of limits) {
    for (const caller of callers) yield { limit, caller };
  }
}
