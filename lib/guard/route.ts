import type { Type } from '@nestjs/common';
import type { ParsedLimit } from '../config/parse-limit.js';
import { events } from '../transport/events.js';
import { graphql } from '../transport/graphql.js';
import { type LabelledLimit, labelLimits } from '../transport/headers.js';
import type { Transport } from '../transport/transport.js';
import { connection } from '../transport/ws.js';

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
  /** Whether it is checked again after the app's guards. */
  readonly checksLate: boolean;
  /** Whether every limit is charged by address, at a fixed cost, before the app's guards. */
  readonly isPlain: boolean;
  /** Whether a charge may be refunded because of the response. */
  readonly watchesStatus: boolean;
  /** Whether it needs to know of a guard's rejection, and has no response that would tell. */
  readonly watchesGuards: boolean;
  readonly holdsSlots: boolean;
  readonly hasOperationLimits: boolean;
  readonly hasUsage: boolean;
}

export function createRoute(
  site: Site,
  transport: Transport,
  stacked: readonly ParsedLimit[],
  hasUsage: boolean,
): Route {
  const limits = labelLimits(
    stacked.map((limit) => (mustComeLast(limit, transport) ? { ...limit, afterGuards: true } : limit)),
  );
  const watchesStatus = limits.some(({ counts }) => counts);
  const holdsSlots = limits.some(({ rule }) => rule.holdsSlots);
  const isPlain = !limits.some((limit) => hasCallbacks(limit) || limit.afterGuards);
  return {
    ...site,
    transport,
    limits,
    // Holding comes last, so that a request that a guard rejects never waits.
    checksLate: !isPlain || holdsSlots || limits.some(({ rule }) => rule.mayDelay),
    isPlain,
    watchesStatus,
    watchesGuards: (watchesStatus || !isPlain) && !transport.onStatus && transport !== connection,
    holdsSlots,
    hasOperationLimits: transport === graphql && limits.some(({ perOperation }) => perOperation),
    hasUsage,
  };
}

function hasCallbacks({ key, plan, skipIf, cost }: ParsedLimit): boolean {
  return Boolean(key || plan || skipIf || typeof cost !== 'number');
}

/** Whether the guard waits for this limit instead of refusing. */
export function waitsFor(limit: ParsedLimit, transport: Transport): boolean {
  return transport === events ? !limit.dropsEvents : limit.waitsForSlot;
}

/** Without an end to listen for, nothing would release a slot if a guard rejected the call. */
function mustComeLast(limit: ParsedLimit, transport: Transport): boolean {
  return waitsFor(limit, transport) || (limit.rule.holdsSlots && !transport.onEnd);
}
