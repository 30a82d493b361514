import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { freePort, until } from './net.mjs';

/** Runs the built sample in a process of its own. */
export async function startSample(redisUrl = '') {
  const env = { ...process.env, PORT: String(await freePort()), REDIS_URL: redisUrl, ADMIN_TOKEN: 'test-token' };
  const child = spawn(process.execPath, ['dist/sample/main.js'], { env, stdio: ['ignore', 'pipe', 'inherit'] });
  let log = '';
  child.stdout.on('data', (text) => (log += text));
  const [, url] = await until(() => {
    if (child.exitCode !== null) throw new Error(`The sample did not start:\n${log}`);
    return /Open (http\S+)\n/.exec(log);
  }, 20_000);
  return { url, stop: () => child.kill() && once(child, 'exit') };
}
