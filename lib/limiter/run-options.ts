// The options of `run` and `acquire`. `settings` is undefined if the call has none.
import { KEY_KINDS, type RateLimitKey, textOf } from '../core/key.js';
import type { Demand } from '../core/operation.js';
import type { MaxWait, Numeric, Settings } from '../core/settings.js';
import type { Wait } from './waiting.js';

export interface RunOptions {
  /**
   * Reject, uncharged, if the call would wait longer. Default: the shortest `maxWait` of the limits, or `'30s'`.
   * If `planByKey` alone takes longer, the rejection is a 503. With `'0s'`, the plan has a second. A call keeps the plan
   * that it got when it was made.
   */
  maxWait?: MaxWait;
  /** Ends the wait, and frees the turn. */
  signal?: AbortSignal;
  /** Among the calls that wait for a limit and key, in any process, the higher goes first. Default 0. */
  priority?: Numeric;
  /** At equal priority, groups get equal shares of the limit. Give each tenant its own. */
  group?: RateLimitKey;
}

export interface AcquireOptions extends RunOptions {
  /** Default: the limit's `cost` if that is a number, else 1. */
  cost?: number;
}

export const RUN_OPTIONS = ['maxWait', 'signal', 'priority', 'group'];
export const ACQUIRE_OPTIONS = ['cost', ...RUN_OPTIONS];

export function readPriority(settings: Settings | undefined): number {
  return settings?.has('priority') ? settings.number('priority', 'a number', Number.isFinite) : 0;
}

export function readWait(settings: Settings | undefined, demands: readonly Demand[]): Wait {
  const signal = settings && readSignal(settings);
  const maxWaitMs = settings?.has('maxWait') ? settings.unboundedDuration('maxWait') : shortestMaxWaitMs(demands);
  const group = settings ? readGroup(settings) : '';
  return { maxWaitMs, group, signal };
}

function readSignal(settings: Settings): AbortSignal | undefined {
  const signal = settings.get('signal') as AbortSignal | undefined;
  if (signal && typeof signal.throwIfAborted !== 'function') settings.reject('signal', 'Give an AbortSignal.');
  return signal;
}

function readGroup(settings: Settings): string {
  const group = settings.get('group') ?? '';
  return textOf(group) ?? settings.reject('group', `Give ${KEY_KINDS}.`);
}

function shortestMaxWaitMs(demands: readonly Demand[]): number {
  return demands.reduce((shortestMs, { rule }) => Math.min(shortestMs, rule.maxWaitMs), Infinity);
}
