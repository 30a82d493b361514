// These are imported because a test's fake timers replace the globals. We measure the real event loop.
import { performance } from 'node:perf_hooks';
import { setImmediate, setTimeout } from 'node:timers';

/** The event loop, as load shedding sees it. A simulation has one of its own. */
export interface Loop {
  now(): number;
  /** How long it has waited for work, in all. */
  idleMs(): number;
  /** After it has next read its sockets. */
  nextTurn(callback: () => void): void;
  after(ms: number, callback: () => void): void;
}

export const nodeLoop: Loop = {
  now: () => performance.now(),
  idleMs: () => performance.nodeTiming.idleTime,
  nextTurn: (callback) => void setImmediate(callback),
  after: (ms, callback) => void setTimeout(callback, ms).unref(),
};
