// Decides at boot whether a limit is checked before the app's guards or after them.
import { hasPlan, type ParsedLimit } from '../../../config/parse-limit.js';
import type { ParsedPriority } from '../../../config/priority.js';
import type { Transport } from '../transport.js';

/** Under `'byTrial'`, each request tries the callbacks before the guards, to see how much they can tell by then. */
export type Timing = 'beforeGuards' | 'afterGuards' | 'byTrial';

/** What the timing depends on, beside the limit. */
interface Surroundings {
  readonly transport: Transport;
  readonly priority: ParsedPriority;
  readonly isMiddleware: boolean;
}

/** It has no reason if only a request can show where the limit will be charged. */
interface ExplainedTiming {
  readonly timing: Timing;
  readonly reasonBefore?: string;
  readonly reasonAfter?: string;
}

export function decideTiming(limit: ParsedLimit, { transport, priority, isMiddleware }: Surroundings): ExplainedTiming {
  if (isMiddleware) return { timing: 'beforeGuards', reasonBefore: 'the middleware checks it' };
  if (limit.afterGuards) return { timing: 'afterGuards', reasonAfter: '"afterGuards" is set' };

  const mustComeLast = reasonToComeLast(limit, transport);
  if (mustComeLast) return { timing: 'afterGuards', reasonAfter: mustComeLast };
  if (limit.beforeGuards) return { timing: 'beforeGuards', reasonBefore: '"beforeGuards" is set' };

  // Such a limit is charged after the guards. It still gets a trial, because a request may have to pay a deposit.
  const needsGuards = hasPlan(limit) ? 'it has a plan' : reasonToNeedPriority(limit, priority);
  if (needsGuards) return { timing: 'byTrial', reasonAfter: needsGuards };

  const hasCallbacks = limit.key || limit.skipIf || typeof limit.cost !== 'number';
  if (hasCallbacks) return { timing: 'byTrial' };
  return { timing: 'beforeGuards', reasonBefore: 'it has no callbacks' };
}

/** Throws if the limit says `beforeGuards`, and cannot be checked there. */
export function assertOrderIsPossible(limit: ParsedLimit, transport: Transport, priority: ParsedPriority): void {
  if (!limit.beforeGuards) return;
  const reason = reasonToComeLast(limit, transport) ?? reasonToNeedPriority(limit, priority);
  if (reason) throw new TypeError(`${limit.place}: "beforeGuards" is not possible here, because ${reason}.`);
}

/** Whether the limit depends on a priority that is known only after the guards. */
export function needsPriority({ rule }: ParsedLimit, priority: ParsedPriority): boolean {
  return rule.hasReserve && typeof priority === 'function';
}

/** Whether the guard waits for this limit instead of refusing. */
export function waitsForRoom(limit: ParsedLimit, transport: Transport): boolean {
  return transport.events ? !limit.dropsEvents : limit.waitsForSlot;
}

function reasonToComeLast(limit: ParsedLimit, transport: Transport): string | undefined {
  if (waitsForRoom(limit, transport)) {
    return 'calls wait for this limit, and only those that have passed the guards may wait';
  }
  if (limit.rule.holdsSlots && !transport.ending) return 'on this transport, slots are taken after the guards';
  return undefined;
}

function reasonToNeedPriority(limit: ParsedLimit, priority: ParsedPriority): string | undefined {
  if (!needsPriority(limit, priority)) return undefined;
  return '"reserved" needs the priority, whose callback runs after the guards';
}
