import { fork } from 'node:child_process';
import { once } from 'node:events';
import { atOnce, cleanUp } from './harness.js';

/** Starts `count` processes. The function returned has each make `calls` calls of a method, and pools the answers. */
export async function startProcesses(count, options) {
  const workers = await atOnce(count, async () => {
    const worker = fork('test/support/worker.mjs', [JSON.stringify(options)], { execArgv: [] });
    cleanUp(() => worker.kill());
    await once(worker, 'message');
    return worker;
  });
  return async (calls, method, ...args) => {
    const answers = workers.map((worker) => once(worker, 'message'));
    for (const worker of workers) worker.send({ count: calls, method, args });
    return (await Promise.all(answers)).flatMap(([decisions]) => decisions);
  };
}
