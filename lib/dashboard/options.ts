import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import type { CallerId, LimitNumbers, RateLimitContext } from '../index.js';
import type { Changes } from './protocol.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- The app's framework and its guards decide the type.
type AnyRequest = any;

/** What an admin has changed in the dashboard. */
export interface DashboardChange<Req = AnyRequest> {
  /** The admin's request, with whatever the guards have put on it. */
  req: Req;
  action: keyof Changes;
  /** The limit. */
  name: string;
  /** The customer's key, if the admin typed it or an override shows it. */
  key?: string;
  /** The customer, if the admin chose them from a list. With neither `key` nor `id`, the change is for everyone. */
  id?: CallerId;
  /** Of an override. */
  numbers?: LimitNumbers;
  note?: string;
  /** How long a block or an override lasts. */
  for?: string;
}

export interface RateLimitDashboardOptions<Req = AnyRequest> {
  /** Where it is served, after the global prefix. Default: `'admin/limits'`. */
  path?: string;
  /** They decide who may open it. Classes or instances, and at least one. */
  guards: (Type<CanActivate> | CanActivate)[];
  /** For each of its routes, such as the `Public()` that lets a request pass your global guard. `guards` still apply. */
  decorators?: MethodDecorator[];
  /** The modules that export what the guards inject. */
  imports?: ModuleMetadata['imports'];
  /** Turns what an admin has typed into the app's key, as in `(typed) => typed.toLowerCase()`. It gets no IP address. */
  normalizeKey?: (typed: string) => string;
  /** Called after each change, for an audit log. What it throws is logged, and the change stays. */
  onChange?: (change: DashboardChange<Req>, ctx: Pick<RateLimitContext, 'get'>) => unknown;
  /** As the browser sees it, such as `'http://admin.internal'`. Only plain HTTP needs it, if a proxy changes `Host`. */
  origin?: string;
}

export type DashboardSettings = RateLimitDashboardOptions & { path: string };

export const SETTINGS = Symbol('dashboard settings');

const OPTIONS = ['path', 'guards', 'decorators', 'imports', 'normalizeKey', 'onChange', 'origin'];

export function readOptions(options: RateLimitDashboardOptions | undefined): DashboardSettings {
  const given: Partial<RateLimitDashboardOptions> = options ?? {};
  const unknown = Object.keys(given).find((option) => !OPTIONS.includes(option));
  if (unknown !== undefined) reject(`"${unknown}" is not an option. Use one of: ${OPTIONS.join(', ')}.`);
  for (const option of ['normalizeKey', 'onChange'] as const) {
    if (given[option] !== undefined && typeof given[option] !== 'function') reject(`"${option}" must be a function.`);
  }
  checkDecorators(given.decorators);
  return { ...given, path: readPath(given.path), guards: readGuards(given.guards), origin: readOrigin(given.origin) };
}

function readPath(path: unknown = 'admin/limits'): string {
  const segments = typeof path === 'string' ? path.trim().split('/').filter(Boolean) : [];
  if (segments.length > 0 && segments.every((segment) => /^[\w.~-]+$/.test(segment))) return segments.join('/');
  return reject(`"path" must be a path of its own, with no parameters, such as 'admin/limits'.`);
}

function readGuards(guards: unknown): RateLimitDashboardOptions['guards'] {
  if (!Array.isArray(guards) || guards.length === 0) {
    reject('anyone could open it. Give "guards" that let in only your staff: guards: [AdminGuard].');
  }
  // Nest skips a guard that has no such method, and the dashboard would be open.
  const wrong = guards.findIndex((guard) => typeof (guard?.prototype ?? guard)?.canActivate !== 'function');
  if (wrong >= 0) reject(`guards[${wrong}] is no guard. Give a class or an object with a canActivate method.`);
  return guards;
}

function checkDecorators(decorators: unknown = []): void {
  const isList = Array.isArray(decorators) && decorators.every((decorator) => typeof decorator === 'function');
  if (!isList) reject('"decorators" must be a list of decorators, such as [Public()].');
}

function readOrigin(origin: string | undefined): string | undefined {
  if (origin === undefined || origin === '') return undefined;
  if (URL.canParse(origin) && /^https?:$/.test(new URL(origin).protocol)) return new URL(origin).origin;
  return reject(`"origin" must be a scheme and a host, such as 'http://admin.internal:8080'.`);
}

function reject(why: string): never {
  throw new TypeError(`RateLimitDashboardModule: ${why}`);
}
