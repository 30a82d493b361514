// A real server answers, and a proxy changes its replies into those that other servers give, or should never give.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, test } from '@jest/globals';
import { Cluster } from 'ioredis';
import { quota, tokenBucket } from 'nestjs-buckets';
import { admitted, atOnce, cleanUp, inTurn, ownRedis, sharedRedis, startService } from '../support/harness.js';
import { freePort, until } from '../support/net.mjs';

const redis = sharedRedis();
const limit = tokenBucket({ name: 'three', capacity: 3, rate: 1, per: '1d' });
const monthly = quota({ name: 'monthly', capacity: 3, per: 'month' });

/** `change` gets each reply to a script, with one character for each byte. The tests send one call at a time. */
async function startBehind(change: (reply: string) => string, isOn = false) {
  const proxy = { isOn, changed: 0 };
  const server = createServer((client) => {
    const upstream = connect(redis.server.port, '127.0.0.1');
    upstream.on('data', (data) => {
      const reply = data.toString('latin1');
      const changed = proxy.isOn && /^[$*]/.test(reply) ? change(reply) : reply;
      if (changed !== reply) proxy.changed++;
      client.write(changed, 'latin1');
    });
    client.pipe(upstream).on('close', () => client.destroy());
    for (const socket of [client, upstream]) socket.on('error', () => {});
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  cleanUp(() => server.close());
  const url = `redis://127.0.0.1:${(server.address() as any).port}`;
  return { proxy, ...(await startService({ ...redis.options(), redis: url })) };
}

const bulk = (bytes: Buffer) => `$${bytes.length}\r\n${bytes.toString('latin1')}\r\n`;
const doubles = (...numbers) => Buffer.from(Float64Array.from(numbers).buffer);

test('a nil among the pieces of a reply is an empty piece', async () => {
  const withNil = (reply) => reply.replace(/^\*2\r\n/, '*3\r\n$-1\r\n');
  const { proxy, limiter } = await startBehind(withNil);
  proxy.isOn = true;
  const both = [limit, monthly].map((each) => ({ limit: each, key: 'ann' }));
  const answers = await inTurn(4, () => limiter.consumeAll(both));
  expect([admitted(answers), proxy.changed, limiter.status]).toEqual([3, 4, 'up']);
});

test.each([
  ['nil', '$-1\r\n'],
  ['a number', ':1\r\n'],
  ['a status', '+OK\r\n'],
  ['an empty list', '*0\r\n'],
  ['a list of numbers', '*2\r\n:1\r\n:2\r\n'],
  ['a nested list', '*1\r\n*1\r\n$1\r\na\r\n'],
  ['a short string', '$3\r\nabc\r\n'],
  ['a time that is not a number', bulk(Buffer.concat([doubles(NaN), Buffer.alloc(3)]))],
  ['a time that is no date', bulk(Buffer.concat([doubles(1e300), Buffer.alloc(3)]))],
  ['two replies', '+OK\r\n+OK\r\n'],
  ['no protocol at all', '<html>\r\n'],
])('if the server gives %s, the process keeps limiting by itself, and recovers', async (_, reply) => {
  const { proxy, limiter } = await startBehind(() => reply);
  proxy.isOn = true;
  const decisions = await inTurn(5, () => limiter.consume(monthly, 'ann'));
  expect([admitted(decisions), decisions.every(({ degraded }) => degraded)]).toEqual([3, true]);
  await expect(limiter.override(limit, { capacity: 9 })).rejects.toThrow();
  proxy.isOn = false;
  await until(async () => !(await limiter.consume(limit, 'bob')).degraded);
});

test('a report that counts no processes does not lift the limit', async () => {
  const isReport = (reply) => reply.startsWith('$40\r\n');
  const { limiter } = await startBehind(
    (reply) => (isReport(reply) ? bulk(doubles(Date.now(), 1, 0, 0, 0)) : reply),
    true,
  );
  expect(admitted(await atOnce(10, () => limiter.consume(limit, 'ann')))).toBe(3);
});

test('a server with scripting turned off stops the boot', async () => {
  const server = await ownRedis(['rename-command EVAL ""', 'rename-command EVALSHA ""']);
  await expect(startService({ redis: server.url })).rejects.toThrow(/cannot run our Lua scripts.*unknown command/);
});

test('so does such a Cluster', async () => {
  const bus = await freePort();
  const server = await ownRedis([
    'cluster-enabled yes',
    `cluster-port ${bus}`,
    'cluster-announce-ip 127.0.0.1',
    'rename-command EVAL ""',
    'rename-command EVALSHA ""',
  ]);
  await server.admin.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
  const cluster = new Cluster([{ host: server.host, port: server.port }], { lazyConnect: true });
  await expect(startService({ redis: cluster })).rejects.toThrow('cannot run our Lua scripts');
});
