import type { ExecutionContext } from '@nestjs/common';
import type { AnyRequest, RateLimitContext } from '../../../kinds/options.js';

/** These hold what the client sends. If something is missing there, the guards will not add it. */
const INPUT = new Set<string | symbol>(['body', 'query']);
/** These hold what the client sends too, but only as text. Keys often join such a text to the user's id. */
const TEXT_INPUT = new Set<string | symbol>(['headers', 'params', 'cookies', 'signedCookies']);
/** Guards fill these, and plain objects. We watch no other instances, because their methods may not work on a proxy. */
const FILLED_BY_GUARDS = new Set<string | symbol>(['data', 'session', 'raw', 'request', 'res']);
/** JavaScript reads these by itself, so they say nothing about a callback. */
const IGNORED = new Set<string | symbol>(['then', 'toJSON']);

const TARGET = Symbol.for('nestjs-buckets:spied-on');

/** The request itself, for our own code. What that reads says nothing about whether a callback needs the guards. */
export function withoutSpy(req: AnyRequest): AnyRequest {
  return req?.[TARGET] ?? req;
}

/** Stands in for the request before the app's guards, and notices a callback that reads what is not there yet. */
export class RequestSpy implements ProxyHandler<object> {
  /** The callback gets these two in the place of the real ones. */
  readonly req: unknown;
  readonly ctx: RateLimitContext;
  /** The first property that was read and had no value. */
  missing: string | undefined;
  /** Whether `missing` was the very first thing that the callback looked at. */
  beganWithMissing = false;
  /** Whether the callback has looked at the request at all. */
  hasRead = false;
  readsBody = false;
  /** Whether a failure of the callback may be the client's doing, and not that of `missing`. */
  mayFailOnInput = false;

  constructor(req: unknown, ctx: RateLimitContext) {
    this.req = this.watch(req);
    this.ctx = new WatchedContext(ctx, this);
  }

  get(target: object, property: string | symbol): unknown {
    if (property === TARGET) {
      this.hasRead = true;
      return target;
    }

    const value: unknown = Reflect.get(target, property);
    if (value === undefined || value === null) this.noteMissing(property);
    this.hasRead = true;
    if (property === 'body') this.readsBody = true;
    if (INPUT.has(property)) {
      this.mayFailOnInput = true;
      return value;
    }

    // A proxy of a frozen object must give the real values.
    if (Object.isFrozen(target)) return value;
    if (TEXT_INPUT.has(property)) return this.watchText(value);
    const mayBeFilledByGuards = FILLED_BY_GUARDS.has(property) || isPlainObject(value);
    return mayBeFilledByGuards ? this.watch(value) : value;
  }

  has(target: object, property: string | symbol): boolean {
    const exists = Reflect.has(target, property);
    if (!exists) this.noteMissing(property);
    this.hasRead = true;
    return exists;
  }

  private watch(target: unknown): unknown {
    return typeof target === 'object' && target !== null ? new Proxy(target, this) : target;
  }

  private watchText(input: unknown): unknown {
    if (!isPlainObject(input)) {
      this.mayFailOnInput = true;
      return input;
    }

    const get = (target: object, property: string | symbol): unknown => {
      const value: unknown = Reflect.get(target, property);
      // A callback that reads on after `missing` did not fail there.
      const hasSurvivedMissing = this.missing !== undefined;
      if (!value || hasSurvivedMissing) this.mayFailOnInput = true;
      return value;
    };
    return new Proxy(input, { get });
  }

  private noteMissing(property: string | symbol): void {
    const isBuiltInSymbol = typeof property === 'symbol' && property.description?.startsWith('Symbol.');
    if (IGNORED.has(property) || isBuiltInSymbol) return;

    this.missing ??= String(property);
    const isFirstRead = !this.hasRead && !this.mayFailOnInput;
    if (isFirstRead && typeof property === 'string') this.beganWithMissing = true;
  }
}

/** Stands in for the callback's second argument. */
class WatchedContext implements RateLimitContext {
  readonly get: RateLimitContext['get'];

  constructor(
    private readonly ctx: RateLimitContext,
    private readonly spy: RequestSpy,
  ) {
    this.get = ctx.get;
  }

  /** It leads to the client's input by ways that we cannot watch, such as GraphQL's arguments. */
  get execution(): ExecutionContext {
    this.spy.mayFailOnInput = true;
    this.spy.hasRead = true;
    return this.ctx.execution;
  }

  /** A request-scoped provider may read the user as it is made, so it must not be made before the guards. */
  readonly resolve = (): Promise<never> => {
    this.spy.mayFailOnInput = true;
    this.spy.hasRead = true;
    this.spy.missing ??= 'ctx.resolve';
    return Promise.reject(new Error('ctx.resolve gives a provider only after the guards.'));
  };
}

function isPlainObject(value: unknown): value is object {
  if (typeof value !== 'object' || value === null) return false;
  const prototype: object | null = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
