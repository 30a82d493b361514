import { detached, sha256 } from './key.js';

/** One caller of one limit. */
export interface Id {
  /** The limit's tag. */
  readonly limit: string;
  /** Stands for the key: see `Callers`. */
  readonly caller: string;
}

/** More state that belongs to a caller's limit. It is stored under the same id with a suffix. */
const SUFFIXES = {
  blocks: ':b',
  claims: ':q',
  counted: ':c',
  departures: ':d',
  refunds: ':r',
  restored: ':n',
};

export function relatedId({ limit, caller }: Id, purpose: keyof typeof SUFFIXES): Id {
  return { limit: limit + SUFFIXES[purpose], caller };
}

const HANDLER_PART = /\.[\w-]+/;

/** Under `perHandler`: stands for one handler's count of a limit. */
export function handlerTag(limit: string, handlerIdentity: string): string {
  return `${limit}.${sha256(handlerIdentity, 9)}`;
}

/** The id that all the handlers' counts belong to. Overrides are kept under it. */
export function withoutHandler(id: Id): Id {
  return id.limit.includes('.') ? { limit: id.limit.replace(HANDLER_PART, ''), caller: id.caller } : id;
}

/** A copy for keeping: see `detached`. */
export function keptId({ limit, caller }: Id): Id {
  return { limit, caller: detached(caller) };
}

export function isSameId(a: Id, b: Id): boolean {
  return a.caller === b.caller && a.limit === b.limit;
}

/** As in Redis. The braces are a Cluster hash tag, so one caller's ids share a slot. */
export function idText({ limit, caller }: Id): string {
  return `{${caller}}${limit}`;
}

/** The reverse of `idText`. Undefined for other text. */
export function parseId(text: string): Id | undefined {
  const end = text.lastIndexOf('}');
  return end < 0 ? undefined : { limit: detached(text.slice(end + 1)), caller: detached(text.slice(1, end)) };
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
    if (!callers) this.limits.set(limit, (callers = new Map()));
    this.size -= callers.size;
    this.size += callers.set(caller, value).size;
  }

  delete({ limit, caller }: Id): boolean {
    const callers = this.limits.get(limit);
    if (!callers?.delete(caller)) return false;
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

  /** Of the limits that have a value: the one with this tag, and under `perHandler`, those of its handlers. */
  tagsUnder(tag: string): string[] {
    return [...this.limits.keys()].filter((limit) => limit.replace(HANDLER_PART, '') === tag);
  }

  ids(): Id[] {
    return [...this.limits].flatMap(([limit, callers]) => [...callers.keys()].map((caller) => ({ limit, caller })));
  }
}
