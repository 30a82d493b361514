import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { addressOf, ownCluster, ownSentinels } from '../support/deployments.js';
import { cleanUp, ownRedis } from '../support/harness.js';
import { until } from '../support/net.mjs';

/** Boots a script. The function returned lets it make two calls, of which the second waits, and gives what it printed. */
async function startScript(options) {
  const child = spawn(process.execPath, ['test/support/script.mjs', JSON.stringify(options)]);
  cleanUp(() => child.kill('SIGKILL'));
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
  const closed = once(child, 'close');
  await until(() => output, 20_000);
  return async () => {
    child.stdin.end();
    await until(() => child.exitCode !== null, 8000);
    return `${output.replace('ready', '').trim()}, exit code ${(await closed)[0]}`;
  };
}

async function single() {
  const server = await ownRedis();
  return { servers: [server], options: { redis: server.url } };
}

async function sentinel() {
  const { master, replica, sentinels, redis } = await ownSentinels(3);
  return { servers: [master, replica, ...sentinels], options: { redis } };
}

async function cluster() {
  const servers = await ownCluster();
  return { servers, options: { cluster: servers.map(addressOf) } };
}

test('a script that never closes its app exits when its last call has had its turn, whatever Redis does', async () => {
  const endings = await Promise.all(
    [single, sentinel, cluster].map(async (deploy) => {
      const { servers, options } = await deploy();
      const [healthy, frozen, killed] = await Promise.all([0, 1, 2].map(() => startScript({ ...options })));
      const ending: Record<string, unknown> = { on: deploy.name, healthy: await healthy() };
      const failure = (error) => error.message;
      for (const server of servers) server.freeze();
      const [afterBoot, atBoot] = [frozen(), startScript(options).then((run) => run())];
      [ending.frozen, ending.frozenAtBoot] = [await afterBoot.catch(failure), await atBoot.catch(failure)];
      await Promise.all(servers.map((server) => server.kill()));
      const absent = startScript(options).then((run) => run());
      [ending.killed, ending.absent] = [await killed().catch(failure), await absent.catch(failure)];
      return ending;
    }),
  );
  const down = 'degraded, exit code 0';
  const expected = { healthy: 'up, exit code 0', frozen: down, frozenAtBoot: down, killed: down, absent: down };
  expect(endings).toEqual(['single', 'sentinel', 'cluster'].map((on) => ({ on, ...expected })));
});
