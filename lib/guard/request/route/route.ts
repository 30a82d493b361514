// Works out at boot what the requests of one handler will need, so that each request only reads the answers.
import type { Type } from '@nestjs/common';
import type { ParsedLimit } from '../../../config/parse-limit.js';
import type { ParsedPriority } from '../../../config/priority.js';
import { type EarlyAnswer, postponed } from '../callbacks/answers.js';
import { priorityWithFallback } from '../callbacks/fallbacks.js';
import type { Transport } from '../transport.js';
import { type RouteLimit, type RouteSettings, toRouteLimits } from './route-limit.js';

/** Where a handler is. */
export interface Site {
  /** `Class.method`, for messages. */
  readonly place: string;
  readonly host: Type;
  readonly method: string;
  readonly handler: object;
}

/** A handler that has limits, on one transport. */
export interface Route extends Site {
  readonly transport: Transport;
  readonly limits: readonly RouteLimit[];
  /** The early answers of a request that tries no callback. All such requests share this list. */
  readonly allPostponed: readonly EarlyAnswer[];
  /** It is a callback only if some limit has a use for its answer. */
  readonly priority: ParsedPriority;

  /** Whether our last guard runs for it, after the app's guards. */
  readonly checksAfterGuards: boolean;
  /** Whether that guard may have limits to reserve, or a turn to wait for. */
  readonly reservesAfterGuards: boolean;
  /** Whether some limit makes a request wait for room instead of refusing it. */
  readonly waitsForRoom: boolean;
  readonly holdsSlots: boolean;

  /** Whether a charge may be refunded because of the status. */
  readonly watchesStatus: boolean;
  /** Whether it needs to know of a guard's rejection, and has no response that would tell. */
  readonly watchesGuards: boolean;
  /** Whether our interceptor follows its handler. */
  readonly followsHandler: boolean;
  /** Whether its handler has a parameter with `@RateLimitUsage`. */
  readonly hasUsage: boolean;
}

export function createRoute(site: Site, stacked: readonly ParsedLimit[], settings: RouteSettings): Route {
  const { transport, hasUsage = false } = settings;
  const limits = toRouteLimits(stacked, settings);

  const holdsSlots = limits.some(({ rule }) => rule.holdsSlots);
  const watchesStatus = limits.some(({ counts }) => counts);
  const mayNeedGuards = limits.some(({ timing }) => timing !== 'beforeGuards');
  // The wait for a turn comes last, so that a request that a guard rejects never waits.
  const reservesAfterGuards = mayNeedGuards || limits.some(({ rule }) => rule.mayDelay);

  const holdsSlotsInGuards = holdsSlots && transport.ending !== undefined;
  const needsRejections = watchesStatus || mayNeedGuards || holdsSlotsInGuards;
  const hidesRejections = transport.hasGuards && transport.status?.onSend === undefined;
  const transportFollowsHandler = transport.events !== undefined || transport.quirks?.beforeHandler !== undefined;

  return {
    ...site,
    transport,
    limits,
    allPostponed: limits.map(postponed),
    priority: priorityOf(site, limits, settings),
    checksAfterGuards: reservesAfterGuards || holdsSlots,
    reservesAfterGuards,
    waitsForRoom: limits.some(({ waitsForRoom }) => waitsForRoom),
    holdsSlots,
    watchesStatus,
    watchesGuards: needsRejections && hidesRejections,
    followsHandler: watchesStatus || transportFollowsHandler,
    hasUsage,
  };
}

/** Whether limits are reserved both before and after the app's guards. The middleware, for one, has no last guard. */
export function isCheckedTwice({ checksAfterGuards, reservesAfterGuards }: Route): boolean {
  return checksAfterGuards && reservesAfterGuards;
}

/** Whether its limits rely on a method of Nest that we wrap. */
export function needsNestHooks({ watchesGuards, holdsSlots, transport }: Route): boolean {
  return watchesGuards || (holdsSlots && transport.hasGuards);
}

function priorityOf(site: Site, limits: readonly RouteLimit[], { transport, priority }: RouteSettings): ParsedPriority {
  const isUsed = limits.some(({ rule, waitsForRoom }) => rule.hasReserve || waitsForRoom);
  if (!isUsed) return 0;
  return transport.events ? priorityWithFallback(site.place, priority) : priority;
}
