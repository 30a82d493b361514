import { fork } from 'node:child_process';
import { once } from 'node:events';

/** Without the second flag, a process that waits for its turn would collect its garbage during another's round. */
const FLAGS = ['--expose-gc', '--no-memory-reducer', '--import', new URL('steady.mjs', import.meta.url).href];

/** Starts a file of this folder in a new process. Its first message is `ready`, and it answers each message with one. */
export async function startChild(file, settings) {
  const child = fork(new URL(file, import.meta.url), [JSON.stringify(settings)], { execArgv: FLAGS });
  const exited = once(child, 'exit');
  const failed = exited.then(() => Promise.reject(new Error(`${settings.title} failed, or was degraded`)));
  const unlessFailed = (promise) => Promise.race([promise, failed]);
  const reply = async () => {
    const [message] = await unlessFailed(once(child, 'message'));
    return message;
  };
  return {
    ready: await reply(),
    unlessFailed,
    ask(message) {
      child.send(message);
      return reply();
    },
    stop() {
      child.kill();
      return exited;
    },
  };
}
