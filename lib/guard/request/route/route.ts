import type { Type } from '@nestjs/common';
import type { ParsedLimit } from '../../../config/parse-limit.js';
import type { ParsedPriority } from '../../../config/priority.js';
import { priorityWithFallback } from '../callbacks/fallbacks.js';
import { type RouteLimit, type RouteSettings, toRouteLimits, waitsFor } from './route-limit.js';
import type { Transport } from '../transport.js';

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
  readonly limits: readonly RouteLimit[];
  /** A callback only if some limit has a use for its answer. */
  readonly priority: ParsedPriority;
  /** Whether it is checked again after the app's guards. */
  readonly checksAfterGuards: boolean;
  /** Whether some limit may depend on what the guards do. */
  readonly needsGuards: boolean;
  readonly takesDeposits: boolean;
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

export function createRoute(site: Site, stacked: readonly ParsedLimit[], settings: RouteSettings): Route {
  const { transport, priority, hasUsage = false } = settings;
  const limits = toRouteLimits(stacked, settings);
  const watchesStatus = limits.some(({ counts }) => counts);
  const holdsSlots = limits.some(({ rule }) => rule.holdsSlots);
  const needsGuards = limits.some(({ beforeGuards }) => !beforeGuards);
  const mayDelay = limits.some(({ rule }) => rule.mayDelay);
  const hasOrder = limits.some((limit) => limit.rule.reserved > 0 || waitsFor(limit, transport));
  const safePriority = transport.events ? priorityWithFallback(site.place, priority) : priority;
  return {
    ...site,
    transport,
    limits,
    priority: hasOrder ? safePriority : 0,
    // Holding comes last, so that a request that a guard rejects never waits.
    checksAfterGuards: needsGuards || holdsSlots || mayDelay,
    needsGuards,
    takesDeposits: limits.some(({ takesDeposit }) => takesDeposit),
    mayDelay,
    watchesStatus,
    watchesGuards:
      (watchesStatus || needsGuards || (holdsSlots && transport.ending !== undefined)) &&
      !transport.status?.onSend &&
      transport.hasGuards,
    holdsSlots,
    followsHandler: watchesStatus || transport.events !== undefined || transport.quirks?.beforeHandler !== undefined,
    hasUsage,
  };
}

/** Whether its limits rely on a method of Nest that we wrap. */
export function needsNestHooks({ watchesGuards, holdsSlots, transport }: Route): boolean {
  return watchesGuards || (holdsSlots && transport.hasGuards);
}
