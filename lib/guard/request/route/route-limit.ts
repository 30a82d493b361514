// A limit as one handler has it: its name in headers, its count, and its place beside the app's guards.
import type { ModuleSettings } from '../../../config/module-options.js';
import type { ParsedLimit } from '../../../config/parse-limit.js';
import { handlerTag } from '../../../core/id.js';
import type { GuardOrder } from '../../../limiter/guard-order.js';
import type { LimitRegistry } from '../../../limiter/limit-registry.js';
import { labelLimits } from '../response/labels.js';
import type { Transport } from '../transport.js';
import { decideTiming, type Timing, waitsForRoom } from './timing.js';

export interface RouteLimit extends ParsedLimit {
  /** Its name as a header's string. */
  readonly label: string;
  /** Stands for its count in ids: the limit's tag, and under `perHandler` the handler's too. */
  readonly counter: string;
  /** When it is checked. `beforeGuards` and `afterGuards` are only what the user has declared. */
  readonly timing: Timing;
  /** Keeps the reasons for its timing, which `RateLimitService.limits` shows. */
  readonly order: GuardOrder;
  /** Whether a request with a password pays a deposit, if the limit turns out to need the guards. */
  readonly takesDeposit: boolean;
  /** Whether a request waits for room in it, instead of being refused. */
  readonly waitsForRoom: boolean;
}

export interface RouteSettings extends Pick<ModuleSettings, 'priority' | 'skipIf'> {
  readonly registry: LimitRegistry;
  readonly transport: Transport;
  /** The handler's, which is the same in every process. The middleware has none. */
  readonly identity: string | undefined;
  /** `Class.method`, by which support knows the handler's count. */
  readonly handlerName?: string;
  /** Whether the handler has a parameter with `@RateLimitUsage`. */
  readonly hasUsage?: boolean;
}

export function toRouteLimits(stacked: readonly ParsedLimit[], settings: RouteSettings): RouteLimit[] {
  const labels = labelLimits(stacked);
  return stacked.map((limit, i) => toRouteLimit(withAppSkipIf(limit, settings.skipIf), labels[i], settings));
}

function toRouteLimit(limit: ParsedLimit, label: string, settings: RouteSettings): RouteLimit {
  const { registry, transport, priority, identity } = settings;
  const counter = counterOf(limit, identity);
  const order = registry.bind(limit, counter, settings.handlerName);

  const isMiddleware = identity === undefined;
  const { timing, reasonBefore, reasonAfter } = decideTiming(limit, { transport, priority, isMiddleware });
  if (reasonBefore) order.noteBefore(reasonBefore);
  if (reasonAfter) order.noteAfter(reasonAfter);

  return {
    ...limit,
    label,
    counter,
    timing,
    order,
    takesDeposit: limit.kind.limitsGuessing && timing === 'byTrial',
    waitsForRoom: waitsForRoom(limit, transport),
  };
}

function counterOf({ rule, perHandler, place }: ParsedLimit, identity: string | undefined): string {
  if (!perHandler) return rule.tag;
  if (identity !== undefined) return handlerTag(rule.tag, identity);
  throw new TypeError(`${place}: the middleware runs before a handler is chosen, so it cannot have "perHandler".`);
}

/** The module's `skipIf` runs before the limit's own. */
function withAppSkipIf(limit: ParsedLimit, forApp: ModuleSettings['skipIf']): ParsedLimit {
  if (!forApp) return limit;
  const own = limit.skipIf;
  if (!own) return { ...limit, skipIf: forApp };
  return { ...limit, skipIf: async (req, ctx) => (await forApp(req, ctx)) || own(req, ctx) };
}
