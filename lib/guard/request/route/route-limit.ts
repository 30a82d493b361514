// A limit as one handler has it: its name in headers, its count, and its place beside the app's guards.
import type { ModuleSettings } from '../../../config/module-options.js';
import { hasPlan, type ParsedLimit } from '../../../config/parse-limit.js';
import type { ParsedPriority } from '../../../config/priority.js';
import { handlerTag } from '../../../core/id.js';
import type { GuardOrder } from '../../../limiter/guard-order.js';
import type { LimitRegistry } from '../../../limiter/limit-registry.js';
import { labelLimits } from '../response/headers.js';
import type { Transport } from '../transport.js';

/** `beforeGuards` and `afterGuards` are set wherever we know the order at boot. */
export interface RouteLimit extends ParsedLimit {
  /** Its name as a header's string. */
  readonly label: string;
  /** Stands for its count in ids: the limit's tag, and under `perHandler` the handler's too. */
  readonly counter: string;
  /** Whether a request with a password pays a deposit, if the limit turns out to need the guards. */
  readonly takesDeposit: boolean;
  readonly order: GuardOrder;
}

export interface RouteSettings extends Pick<ModuleSettings, 'priority' | 'skipIf'> {
  readonly registry: LimitRegistry;
  readonly transport: Transport;
  /** The handler's, which is the same in every process. The middleware has none. */
  readonly identity: string | undefined;
  /** Whether the handler has a parameter with `@RateLimitUsage`. */
  readonly hasUsage?: boolean;
}

export function toRouteLimits(stacked: readonly ParsedLimit[], settings: RouteSettings): RouteLimit[] {
  const labels = labelLimits(stacked);
  return stacked.map((given, i) => {
    const limit = withAppSkipIf(given, settings.skipIf);
    const counter = counterOf(limit, settings.identity);
    const order = settings.registry.bind(limit, counter);
    const { beforeGuards, afterGuards } = decideOrder(limit, settings, order);
    const takesDeposit = limit.kind.limitsGuessing && !beforeGuards && !afterGuards;
    return { ...limit, label: labels[i], counter, order, beforeGuards, afterGuards, takesDeposit };
  });
}

/** Throws if the limit says `beforeGuards`, and cannot be checked there. */
export function assertOrderIsPossible(limit: ParsedLimit, transport: Transport, priority: ParsedPriority): void {
  const reason = reasonToComeLast(limit, transport) ?? reasonToNeedPriority(limit, priority);
  if (!limit.beforeGuards || !reason) return;
  throw new TypeError(`${limit.place}: "beforeGuards" is not possible here, because ${reason}.`);
}

/** Whether the limit depends on a priority that is known only after the guards. */
export function needsPriority({ rule }: ParsedLimit, priority: ParsedPriority): boolean {
  return rule.reserved > 0 && typeof priority === 'function';
}

/** Whether the guard waits for this limit instead of refusing. */
export function waitsFor(limit: ParsedLimit, transport: Transport): boolean {
  return transport.events ? !limit.dropsEvents : limit.waitsForSlot;
}

/** With neither set, each request's callbacks decide. */
function decideOrder(
  limit: ParsedLimit,
  { transport, priority, identity }: RouteSettings,
  order: GuardOrder,
): Pick<ParsedLimit, 'beforeGuards' | 'afterGuards'> {
  const mustBeAfter = limit.afterGuards ? '"afterGuards" is set' : reasonToComeLast(limit, transport);
  const needsGuards = limit.beforeGuards
    ? undefined
    : (reasonToNeedPlan(limit) ?? reasonToNeedPriority(limit, priority));
  const hasCallbacks = limit.key || limit.skipIf || typeof limit.cost !== 'number';
  if (identity === undefined) {
    order.noteBefore('the middleware checks it');
  } else if (mustBeAfter) {
    order.noteAfter(mustBeAfter);
    return { beforeGuards: false, afterGuards: true };
  } else if (needsGuards) {
    order.noteAfter(needsGuards);
    return { beforeGuards: false, afterGuards: false };
  } else if (limit.beforeGuards || !hasCallbacks) {
    order.noteBefore(limit.beforeGuards ? '"beforeGuards" is set' : 'it has no callbacks');
  } else {
    return { beforeGuards: false, afterGuards: false };
  }
  return { beforeGuards: true, afterGuards: false };
}

function reasonToComeLast(limit: ParsedLimit, transport: Transport): string | undefined {
  if (waitsFor(limit, transport))
    return 'calls wait for this limit, and only those that have passed the guards may wait';
  if (limit.rule.holdsSlots && !transport.ending) return 'on this transport, slots are taken after the guards';
  return undefined;
}

function reasonToNeedPlan(limit: ParsedLimit): string | undefined {
  return hasPlan(limit) ? 'it has a plan' : undefined;
}

function reasonToNeedPriority(limit: ParsedLimit, priority: ParsedPriority): string | undefined {
  return needsPriority(limit, priority)
    ? '"reserved" needs the priority, whose callback runs after the guards'
    : undefined;
}

function counterOf({ rule, perHandler, place }: ParsedLimit, identity: string | undefined): string {
  if (!perHandler) return rule.tag;
  if (identity !== undefined) return handlerTag(rule.tag, identity);
  throw new TypeError(`${place}: the middleware runs before a handler is chosen, so it cannot have "perHandler".`);
}

function withAppSkipIf(limit: ParsedLimit, forApp: ModuleSettings['skipIf']): ParsedLimit {
  const own = limit.skipIf;
  if (!forApp) return limit;
  return { ...limit, skipIf: own ? async (req, ctx) => (await forApp(req, ctx)) || own(req, ctx) : forApp };
}
