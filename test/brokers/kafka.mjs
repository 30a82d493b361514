import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { findOrFetch } from '../support/binaries.mjs';
import { until } from '../support/net.mjs';

export const kcatBinary = () => findOrFetch({ names: ['kcat'], packages: ['kcat'], path: 'usr/bin/kcat' });

/** A stand-in: the mock cluster of librdkafka, on a free loopback port. It lives while kcat's input is open. */
export async function startKafka() {
  const { command, env } = kcatBinary();
  const child = spawn(command, ['-b', '127.0.0.1:1', '-X', 'test.mock.num.brokers=1', '-P', '-t', 'keep'], { env });
  let log = '';
  child.stderr.on('data', (text) => (log += text));
  const [, address] = await until(() => /replaced with (127\.0\.0\.1:\d+)/.exec(log));
  return { address, stop: () => (child.kill('SIGKILL'), once(child, 'exit')) };
}
