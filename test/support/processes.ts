import { fork } from 'node:child_process';
import { once } from 'node:events';
import { atOnce, cleanUp } from './harness.js';

/** Starts another process of the app. It answers one question at a time. */
export async function startProcess(options, execArgv: string[] = []) {
  const child = fork('test/support/worker.mjs', [JSON.stringify(options)], { execArgv });
  cleanUp(() => child.kill('SIGKILL'));
  await once(child, 'message');
  const ask = async (message) => {
    child.send(message);
    return (await once(child, 'message'))[0];
  };
  return {
    child,
    /** Makes `count` calls of a method at once. */
    call: (count, method, ...args) => ask({ count, method, args }),
    /** Calls `consume` at a steady rate, whether or not the answers come, and sums them up. */
    load: (load: { limit: object; perSecond: number; seconds: number; keys?: number }) => ask({ load }),
    status: () => ask({}),
  };
}

/** Starts `count` processes. The function returned has each make `calls` calls of a method, and pools the answers. */
export async function startProcesses(count, options) {
  const processes = await atOnce(count, () => startProcess(options));
  return async (calls, method, ...args) =>
    (await Promise.all(processes.map(({ call }) => call(calls, method, ...args)))).flat();
}
