import type { Type } from '@nestjs/common';
import type { ModuleSettings } from '../../config/module-options.js';
import { hasPlan, type ParsedLimit } from '../../config/parse-limit.js';
import type { ParsedPriority } from '../../config/priority.js';
import { priorityWithFallback } from './fallbacks.js';
import { type LabelledLimit, labelLimits } from './headers.js';
import type { Transport } from './transport.js';

/** Where a handler is. */
export interface Site {
  readonly place: string;
  readonly host: Type;
  readonly method: string;
  readonly handler: object;
}

/** A handler that has limits, on one transport. */
export interface Route extends Site {
  readonly transport: Transport;
  readonly limits: readonly LabelledLimit[];
  /** A callback only if some limit has a use for its answer. */
  readonly priority: ParsedPriority;
  /** Whether it is checked again after the app's guards. */
  readonly checksLate: boolean;
  /** Whether some limit may depend on what the guards do. */
  readonly needsGuards: boolean;
  readonly mayDelay: boolean;
  /** Whether a charge may be refunded because of the response. */
  readonly watchesStatus: boolean;
  /** Whether it needs to know of a guard's rejection, and has no response that would tell. */
  readonly watchesGuards: boolean;
  readonly holdsSlots: boolean;
  /** Whether our interceptor follows its handler. */
  readonly followsHandler: boolean;
  readonly hasUsage: boolean;
}

export function createRoute(
  site: Site,
  transport: Transport,
  stacked: readonly ParsedLimit[],
  { priority, skipIf }: Pick<ModuleSettings, 'priority' | 'skipIf'>,
  hasUsage: boolean,
): Route {
  const limits = labelLimits(
    stacked
      .map((limit) => withAppSkipIf(limit, skipIf))
      .map((limit) => (mustComeLast(limit, transport) ? { ...limit, afterGuards: true } : limit)),
  );
  const watchesStatus = limits.some(({ counts }) => counts);
  const holdsSlots = limits.some(({ rule }) => rule.holdsSlots);
  const needsGuards = limits.some(
    (limit) => hasCallbacks(limit) || limit.afterGuards || needsPriority(limit, priority),
  );
  const mayDelay = limits.some(({ rule }) => rule.mayDelay);
  const hasOrder = limits.some((limit) => limit.rule.reserved > 0 || waitsFor(limit, transport));
  const safePriority = transport.waitsAlways ? priorityWithFallback(site.place, priority) : priority;
  return {
    ...site,
    transport,
    limits,
    priority: hasOrder ? safePriority : 0,
    // Holding comes last, so that a request that a guard rejects never waits.
    checksLate: needsGuards || holdsSlots || mayDelay,
    needsGuards,
    mayDelay,
    watchesStatus,
    watchesGuards:
      (watchesStatus || needsGuards || (holdsSlots && transport.onEnd !== undefined)) &&
      !transport.onStatus &&
      transport.hasGuards,
    holdsSlots,
    followsHandler: watchesStatus || transport.onHandler !== undefined,
    hasUsage,
  };
}

/** Whether its limits rely on a method of Nest that we wrap. */
export function needsNestHooks({ watchesGuards, holdsSlots, transport }: Route): boolean {
  return watchesGuards || (holdsSlots && transport.hasGuards);
}

function withAppSkipIf(limit: ParsedLimit, forApp: ModuleSettings['skipIf']): ParsedLimit {
  const own = limit.skipIf;
  if (!forApp) return limit;
  return { ...limit, skipIf: own ? async (req, ctx) => (await forApp(req, ctx)) || own(req, ctx) : forApp };
}

function hasCallbacks(limit: ParsedLimit): boolean {
  return Boolean(limit.key || limit.skipIf || typeof limit.cost !== 'number' || hasPlan(limit));
}

/** Whether the limit depends on a priority that is known only after the guards. */
export function needsPriority({ rule }: ParsedLimit, priority: ParsedPriority): boolean {
  return rule.reserved > 0 && typeof priority === 'function';
}

/** Whether the guard waits for this limit instead of refusing. */
export function waitsFor(limit: ParsedLimit, transport: Transport): boolean {
  return transport.waitsAlways ? !limit.dropsEvents : limit.waitsForSlot;
}

/** Without an end to listen for, nothing would release a slot if a guard rejected the call. */
function mustComeLast(limit: ParsedLimit, transport: Transport): boolean {
  return waitsFor(limit, transport) || (limit.rule.holdsSlots && !transport.onEnd);
}
