import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { RateLimitService, tokenBucket } from 'nestjs-buckets';
import { admitted, atOnce, cleanUp, compile, nextRecovery, ownRedis, startService } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';

const limit = tokenBucket({ name: 'ten', capacity: 10, rate: 1, per: '1d' });
const COMMANDS = ['eval', 'evalsha', 'time', 'mget', 'psetex', 'del'];

async function expectRedisDecides(redis) {
  const { limiter } = await startService({ redis });
  expect(await limiter.consume(limit, Math.random())).toMatchObject({ allowed: true, degraded: false });
}

const bootError = (redis) =>
  startService({ redis }).then(
    () => 'booted',
    (error) => inspect(error, { depth: 9 }),
  );

test('an address works as people write it', async () => {
  const { url, host, port, admin } = await ownRedis(['unixsocket redis.sock']);
  const [, folder] = await admin.config('GET', 'dir');
  const forms = [
    ` ${url}/2\n`,
    url.toUpperCase(),
    `${host}:${port}`,
    { host, port: String(port) },
    join(folder, 'redis.sock'),
  ];
  for (const redis of forms) await expectRedisDecides(redis);
});

test('a service used before the app is initialised connects by itself', async () => {
  const app = await compile({ redis: (await ownRedis()).url });
  cleanUp(() => app.close());
  expect((await app.get(RateLimitService).consume(limit, 'k')).degraded).toBe(false);
});

describe('a mistake stops the boot', () => {
  async function withUser(...rules) {
    const server = await ownRedis();
    await server.admin.acl('SETUSER', 'app', 'on', '>hunter2', ...rules);
    return { server, url: server.url.replace('//', '//app:hunter2@') };
  }

  test('but the documented ACL is enough', async () => {
    await expectRedisDecides((await withUser('~rl:*', ...COMMANDS.map((command) => `+${command}`))).url);
  });

  test.each(COMMANDS)('an ACL without %s', async (command) => {
    const error = await bootError((await withUser('~*', '+@all', `-${command}`)).url);
    expect(error).toMatch(/connection does not work \(.*(permissions|can't run)/);
    expect(error).not.toContain('hunter2');
  });

  test('an ACL without our keys', async () => {
    expect(await bootError((await withUser('~other:*', '+@all')).url)).toContain('NOPERM');
  });

  test('a wrong or missing password, which the error does not show', async () => {
    const { server, url } = await withUser('~*', '+@all');
    await server.admin.config('SET', 'requirepass', 'secret');
    const error = await bootError(url.replace('hunter2', 'hunter3'));
    expect(error).toContain('WRONGPASS');
    expect(error).not.toContain('hunter');
    expect(await bootError(server.url)).toContain('NOAUTH');
  });

  test('a database that does not exist', async () => {
    expect(await bootError(`${(await ownRedis()).url}/99`)).toContain('DB index is out of range');
  });
});

test('TLS works, and a certificate that is not trusted stops the boot', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'buckets-tls-'));
  cleanUp(() => rmSync(folder, { recursive: true }));
  const request =
    'req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', request.split(' '), { cwd: folder, stdio: 'pipe' });
  const port = await freePort();
  await ownRedis([
    `tls-port ${port}`,
    `tls-cert-file ${folder}/cert`,
    `tls-key-file ${folder}/key`,
    'tls-auth-clients no',
  ]);
  await expectRedisDecides({ host: '127.0.0.1', port, tls: { ca: readFileSync(join(folder, 'cert')) } });
  expect(await bootError(`rediss://127.0.0.1:${port}`)).toMatch(/self.signed certificate/);
});

test.each(['kill', 'freeze'])(
  'Sentinel: after we %s the master, the limit holds through the failover',
  async (fault) => {
    const master = await ownRedis(['repl-diskless-sync-delay 0']);
    const replica = await ownRedis([`replicaof 127.0.0.1 ${master.port}`]);
    await until(async () => (await master.admin.info('replication')).includes('state=online'));
    const watch = [`sentinel monitor main 127.0.0.1 ${master.port} 1`, 'sentinel down-after-milliseconds main 500'];
    const sentinel = await ownRedis(watch, ['--sentinel']);
    await until(async () =>
      /master-link-status,ok/.test(String(await sentinel.admin.call('SENTINEL', 'REPLICAS', 'main'))),
    );

    const { limiter } = await startService({
      redis: { name: 'main', sentinels: [{ host: '127.0.0.1', port: sentinel.port }] },
    });
    const burst = (count) => atOnce(count, () => limiter.consume(limit, 'k'));
    await burst(3);
    await until(async () => (await replica.callerKeys()).length);
    await master[fault]();
    expect((await burst(3)).map(({ degraded }) => degraded)).toEqual([true, true, true]);

    // At the first moment, because the charges that got no answer must be in Redis before any new one.
    const afterRecovery = nextRecovery(limiter).then(() => burst(10));
    await until(async () => (await sentinel.admin.info()).includes(`address=127.0.0.1:${replica.port}`), 20_000);
    await until(() => limiter.status === 'up', 2000);
    const after = await afterRecovery;
    expect([admitted(after), after[0].degraded]).toEqual([4, false]);
  },
);
