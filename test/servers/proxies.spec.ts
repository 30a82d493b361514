import { expect, test } from '@jest/globals';
import { concurrencyLimit, quota, tokenBucket } from 'nestjs-buckets';
import { admitted, atOnce, cleanUp, inTurn, ourLogs, ownRedis, startService } from '../support/harness.js';
import { oneNodeCluster } from '../support/deployments.js';
import { freePort, until } from '../support/net.mjs';
import { startTwemproxy } from '../support/twemproxy.mjs';

const daily = (name, capacity) => tokenBucket({ name, capacity, rate: 1, per: '1d' });
const [ten, hundred] = [daily('ten', 10), daily('hundred', 100)];

async function twemproxy(options = {}) {
  const shards = await atOnce(3, () => ownRedis());
  const proxy = await startTwemproxy(shards, options);
  cleanUp(proxy.stop);
  return { shards, url: proxy.url };
}

/** Stands in for a sharded database: it rejects keys of several slots, and tells nothing about them. */
async function crossSlotEndpoint() {
  const node = await oneNodeCluster(await freePort());
  await node.admin.acl('SETUSER', 'app', 'on', '>secret', '~*', '+@all', '-cluster');
  return { url: node.url.replace('//', '//app:secret@') };
}

test.each([
  ['twemproxy', () => twemproxy()],
  ['twemproxy with hash tags', () => twemproxy({ hashTag: true })],
  ['one endpoint that answers CROSSSLOT', crossSlotEndpoint],
])('behind %s, limits are exact', async (_, deploy) => {
  const { url } = await deploy();
  const [{ limiter }, { limiter: other }] = await atOnce(2, () => startService({ redis: url }));
  const either = (i) => (i % 7 < 3 ? limiter : other);

  const decisions = await atOnce(3000, (i) => either(i).consume(ten, i % 100));
  expect([admitted(decisions), decisions.some(({ degraded }) => degraded)]).toEqual([1000, false]);

  const yearly = quota({ name: 'yearly', capacity: 50, per: 'year' });
  const stack = (key) => [ten, hundred, yearly].map((limit) => ({ limit, key: `stack ${key}` }));
  expect(admitted(await atOnce(600, (i) => either(i).consumeAll(stack(i % 20))))).toBe(200);
  // A refusal does not wait for its refund.
  const used = (limit) => atOnce(20, async (key) => (await limiter.peek(limit, `stack ${key}`)).remaining);
  await until(async () => (await used(hundred)).every((remaining) => remaining === 90));
  await until(async () => (await used(yearly)).every((remaining) => remaining === 40));

  const slots = concurrencyLimit({ name: 'slots', capacity: 1 });
  const entries = (key) => [hundred, slots].map((limit) => ({ limit, key, cost: limit === slots ? 1 : 30 }));
  await atOnce(20, (key) => limiter.run(entries(key), ([usage]) => usage.settle(5)));
  expect(await atOnce(20, async (key) => (await other.peek(hundred, key)).remaining)).toEqual(Array(20).fill(95));
  expect(admitted(await atOnce(20, (key) => other.peek(slots, key)))).toBe(20);

  await limiter.override(ten, { capacity: 3 });
  const late = await startService({ redis: url });
  expect(admitted(await inTurn(5, () => late.limiter.consume(ten, 'overridden')))).toBe(3);
  expect(ourLogs()).toEqual([]);
});

test('a proxy with a backend that is down boots degraded, and recovers', async () => {
  const { shards, url } = await twemproxy();
  await Promise.all(shards.map((shard) => shard.kill()));
  const { limiter } = await startService({ redis: url });
  expect([limiter.status, admitted(await atOnce(210, (i) => limiter.consume(ten, i % 30)))]).toEqual(['degraded', 210]);
  await Promise.all(shards.map((shard) => shard.launch()));
  await until(() => limiter.status === 'up');
  expect(admitted(await atOnce(300, (i) => limiter.consume(ten, i % 30)))).toBe(90);
  expect(ourLogs().map(({ level }) => level)).toEqual(['warn', 'log']);
});
