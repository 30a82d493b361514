import type { RateLimitContext } from '../config/limit-options.js';

/** What the client sends. If something is missing there, the guards will not add it. */
const INPUT = new Set<string | symbol>(['headers', 'body', 'query', 'params', 'cookies', 'signedCookies']);
/** Guards fill plain objects, and these. We watch no other instances, because their methods may not work on a proxy. */
const FILLED_BY_GUARDS = new Set<string | symbol>(['data', 'session', 'raw', 'request', 'res']);
/** The language reads these by itself. */
const IGNORED = new Set<string | symbol>(['then', 'toJSON']);
const STOP = new Error('This rate limit callback needs the guards, and will be called again after them.');

/** Stands in for the request before the app's guards, and notices a callback that reads what is not there yet. */
export class RequestSpy {
  readonly req: unknown;
  /** The first property that was read and had no value. */
  missing: string | undefined;
  reads = 0;
  /** Whether the latest read was of what the client sends. */
  endedAtInput = false;
  /** Whether reading what is missing throws, so that the callback goes no further. */
  stops = false;

  constructor(
    req: unknown,
    private readonly context: RateLimitContext,
  ) {
    this.req = this.watch(req);
  }

  /** For a callback that we will not call again. We cannot watch what it reads from Nest's context. */
  get strictContext(): RateLimitContext {
    const stop = (): never => {
      this.missing ??= 'execution';
      throw STOP;
    };
    return {
      get: this.context.get,
      get execution() {
        return stop();
      },
    };
  }

  private watch(target: unknown): unknown {
    return typeof target === 'object' && target !== null ? new Proxy(target, this) : target;
  }

  get(target: object, property: string | symbol): unknown {
    const value: unknown = Reflect.get(target, property);
    this.reads++;
    if (value === undefined || value === null) this.noteMissing(property);
    this.endedAtInput = INPUT.has(property);
    const mayBeFilled = !this.endedAtInput && (FILLED_BY_GUARDS.has(property) || isPlainObject(value));
    return mayBeFilled && !Object.isFrozen(target) ? this.watch(value) : value;
  }

  has(target: object, property: string | symbol): boolean {
    const exists = Reflect.has(target, property);
    if (!exists) this.noteMissing(property);
    return exists;
  }

  private noteMissing(property: string | symbol): void {
    if (IGNORED.has(property) || (typeof property === 'symbol' && property.description?.startsWith('Symbol.'))) return;
    this.missing ??= String(property);
    if (this.stops) throw STOP;
  }
}

function isPlainObject(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  const prototype: object | null = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
