import { execFileSync } from 'node:child_process';
import { describe, expect, jest, test } from '@jest/globals';
import { Redis } from 'ioredis';
import { ManualClock, tokenBucket } from 'nestjs-buckets';
import { BucketRule } from '../../lib/kinds/bucket/rule.js';
import { AUTH_EVERY_MS } from '../../lib/store/redis/heartbeat.js';
import { RELEASED_ACL } from '../support/deployments.js';
import { admitted, atOnce, cleanUp, inTurn, ourLogs, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startProxy } from '../support/tcp-proxy.js';

const limit = tokenBucket({ name: 'ten', capacity: 10, rate: 1, per: '1d' });

function spyOn(object, method): any {
  const spy = jest.spyOn(object, method);
  cleanUp(() => spy.mockRestore());
  return spy;
}

describe('credentials', () => {
  async function start(options: (server, token) => object) {
    const server = await ownRedis();
    const token = { value: 'token-1' };
    const rotate = (value) => server.admin.acl('SETUSER', 'app', 'resetpass', `>${(token.value = value)}`);
    await server.admin.acl('SETUSER', 'app', 'on', '>token-1', ...RELEASED_ACL);
    const clock = new ManualClock();
    const { limiter } = await startService({ redis: server.url, clock, ...options(server, token) });
    const auths = async () => /cmdstat_auth:calls=(\d+).*failed_calls=(\d+)/.exec(await server.admin.info('all'))!;
    return { server, limiter, clock, token, rotate, auths: async () => (await auths()).slice(1).map(Number) };
  }

  test.each([
    ['with the user', (_, token) => ({ credentials: async () => ({ username: 'app', password: token.value }) })],
    [
      'with the user in the URL',
      ({ url }, token) => ({ redis: url.replace('//', '//app@'), credentials: () => ({ password: token.value }) }),
    ],
  ])('%s are sent again on the open connection, and asked for each new one', async (_, options) => {
    const { server, limiter, clock, rotate, auths } = await start(options);
    for (const sent of [2, 3]) {
      await rotate(`token-${sent}`);
      clock.advance(AUTH_EVERY_MS);
      await until(async () => (await auths())[0] === sent);
    }
    expect(await auths()).toEqual([3, 0]);

    await rotate('token-4');
    expect(await server.admin.client('KILL', 'USER', 'app')).toBe(1);
    await until(async () => (await auths())[0] === 4);
    expect((await limiter.consume(limit, 'k')).degraded).toBe(false);
    expect(ourLogs()).toEqual([]);
  });

  test('that cannot be renewed are logged, and the connection goes on', async () => {
    const answers = [() => 'token-1', () => Promise.reject(undefined), () => 'expired'];
    const credentials = async () => ({ username: 'app', password: await answers.shift()!() });
    const { limiter, clock } = await start(() => ({ credentials }));
    for (const lines of [1, 2]) {
      clock.advance(AUTH_EVERY_MS);
      await until(() => ourLogs().length === lines);
    }
    expect(ourLogs()[1].text).toMatch(/could not be renewed.*WRONGPASS/);
    expect((await limiter.consume(limit, 'k')).degraded).toBe(false);
  });

  test('that fail at boot are an outage, and wrong ones stop the boot', async () => {
    const credentials = jest.fn(async () => ({ username: 'app', password: 'token-1' }));
    credentials.mockRejectedValueOnce(new Error('the vault is sealed'));
    const { server, limiter } = await start(() => ({ credentials }));
    expect(ourLogs()[0].text).toContain('the vault is sealed');
    await until(() => limiter.status === 'up');
    const wrong = () => ({ username: 'app', password: 'hunter2' });
    await expect(startService({ redis: server.url, credentials: wrong })).rejects.toThrow('WRONGPASS');
  });
});

test.each([
  ['an idle connection', () => {}],
  ['a call on its way', (limiter) => limiter.consume(limit, 'other')],
])('a process that was frozen with %s, until Redis hung up, loses no call', async (_, before) => {
  const server = await ownRedis();
  const { limiter } = await startService({ redis: server.url, onOutage: 'deny' });
  void before(limiter);
  // Another process does what Redis's idle timeout would, because that takes up to 2 s.
  const hangUp = `setTimeout(() => net.connect(${server.port}, '127.0.0.1').end('CLIENT KILL TYPE normal\\r\\n').resume(), 1200)`;
  execFileSync(process.execPath, ['-e', hangUp]);
  expect(await limiter.consume(limit, 'k')).toMatchObject({ allowed: true, degraded: false });
  expect(ourLogs()).toEqual([]);
});

test('a RESP3 push frame is no outage, and costs no charge', async () => {
  const server = await ownRedis();
  const proxy = await startProxy(server.port);
  cleanUp(proxy.close);
  const { limiter } = await startService({ redis: { host: '127.0.0.1', port: proxy.port, protocol: 3 } });
  await inTurn(4, async () => {
    proxy.tellClients('>2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n');
    expect((await limiter.consume(limit, 'k')).allowed).toBe(true);
    await until(async () => !(await limiter.peek(limit, 'k')).degraded);
  });
  expect([(await limiter.peek(limit, 'k')).remaining, ourLogs()]).toEqual([6, []]);
});

test('SCRIPT FLUSH under load loses no charge, and lets no call pass a block or a reset', async () => {
  const server = await ownRedis();
  const [{ limiter }, { limiter: other }] = await atOnce(2, () => startService({ redis: server.url }));
  const large = tokenBucket({ name: 'large', capacity: 1e6, rate: 1, per: '1d' });
  const load = (app) => atOnce(100, () => app.consume(large, 'k'));
  await inTurn(40, async (key) => {
    await limiter.consume(limit, `spent ${key}`, 10);
    await server.admin.script('FLUSH');
    const [, , , blocked, , reset] = await Promise.all([
      load(other),
      limiter.block(limit, key, '1h'),
      load(limiter),
      limiter.consume(limit, key),
      limiter.reset(limit, `spent ${key}`),
      limiter.consume(limit, `spent ${key}`),
    ]);
    expect([blocked.reason, reset.remaining]).toEqual(['blocked', 9]);
  });
  expect([(await limiter.peek(large, 'k')).remaining, ourLogs()]).toEqual([1e6 - 8000, []]);
});

test('a tracer that wraps sendCommand, as those of OpenTelemetry and Datadog do, sees our calls', async () => {
  const server = await ownRedis();
  const { limiter } = await startService({ redis: server.url });
  const sent = spyOn(Redis.prototype, 'sendCommand');
  const decision = limiter.consume(limit, 'k');
  const [[command]] = sent.mock.calls;
  expect([command.name, command.args]).toEqual(['evalsha', [expect.stringMatching(/^[\da-f]{40}$/), '1']]);
  await expect(command.promise).resolves.toBeDefined();
  expect((await decision).degraded).toBe(false);
});

test("if the TypeScript disagrees with the Lua, Redis's verdict stands, and it is logged once", async () => {
  const { limiter } = await startService({ redis: (await ownRedis()).url });
  await limiter.consume(limit, 'spent', 10);
  const read = spyOn(BucketRule.prototype, 'read');
  read.mockImplementation((_, at) => ({ at, blockedMs: 0, level: 0, rate: 1e-9 }));
  expect(await limiter.consume(limit, 'spent')).toMatchObject({ allowed: false, reason: 'exhausted' });
  read.mockImplementation((_, at) => ({ at, blockedMs: 0, level: 10, rate: 1e-9 }));
  expect(admitted(await inTurn(12, () => limiter.consume(limit, 'new')))).toBe(10);
  expect(ourLogs()).toMatchObject([{ level: 'error', text: expect.stringContaining('decided differently') }]);
});
