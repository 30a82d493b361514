import { subscribe } from 'node:diagnostics_channel';
// These are imported because a test's fake timers replace the globals. We measure the real event loop.
import { performance } from 'node:perf_hooks';
import { setImmediate, setTimeout } from 'node:timers';

/** The event loop, as load shedding sees it. A simulation has one of its own. */
export interface Loop {
  now(): number;
  /** How long the loop has waited for work, in all. */
  idleMs(): number;
  /** How many connections the servers of this process have accepted since the first call. */
  connections(): number;
  /** Calls back after the loop has next read its sockets. */
  nextTurn(callback: () => void): void;
  after(ms: number, callback: () => void): void;
}

let isCounting = false;
let connections = 0;

/** It subscribes at the first call, so that an app without `shedLoad` pays nothing. */
function countConnections(): number {
  if (!isCounting) {
    isCounting = true;
    subscribe('net.server.socket', () => {
      connections++;
    });
  }
  return connections;
}

export const nodeLoop: Loop = {
  now: () => performance.now(),
  idleMs: () => performance.nodeTiming.idleTime,
  connections: countConnections,
  nextTurn: (callback) => void setImmediate(callback),
  after: (ms, callback) => void setTimeout(callback, ms).unref(),
};
