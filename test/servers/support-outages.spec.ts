import { expect, jest, test } from '@jest/globals';
import { callerId, quota } from 'nestjs-buckets';
import { Notices } from '../../lib/store/outage/notices.js';
import { RELEASED_ACL } from '../support/deployments.js';
import { atOnce, cleanUp, ourLogs, ownRedis, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startProxy } from '../support/tcp-proxy.js';
import { startTwemproxy } from '../support/twemproxy.mjs';

const calls = quota({ name: 'calls', capacity: 1000, per: 'year', anchor: new Date(), showKeys: true });
const logins = quota({ name: 'logins', capacity: 1000, per: 'year', anchor: new Date() });
const mails = quota({ name: 'mails', capacity: 1, per: 'year', anchor: new Date() });
const boot = (redis) => startService({ redis, definitions: [calls, logins], instances: 1, stats: true });
const firstCaller = async (limiter, limit = calls) => (await limiter.callers(limit).next()).value;

test('in an outage inspect is marked as degraded, the rest rejects, and stats lose nothing', async () => {
  const server = await ownRedis();
  const { limiter } = await boot(server.url);
  await limiter.consume(calls, 'ann', 7);
  await server.kill();
  await until(() => limiter.status === 'degraded');
  await limiter.consume(calls, 'ann');

  expect(await limiter.inspect('ann', ['calls'])).toMatchObject([{ used: 8, degraded: true }]);
  for (const work of [firstCaller(limiter), limiter.stats(), limiter.resetAll(calls), limiter.unblock(calls, 'ann')]) {
    await expect(work).rejects.toMatchObject({ status: 503, message: expect.stringContaining('needs Redis') });
  }

  await server.launch();
  await until(() => limiter.status === 'up');
  await limiter.consume(calls, 'ann');
  expect(await firstCaller(limiter)).toMatchObject({ key: 'ann', used: 9 });
  expect(await limiter.stats()).toMatchObject([{ admitted: 3 }]);
});

test('a caller who came only in an outage is shown afterwards', async () => {
  const server = await ownRedis();
  const { limiter } = await boot(server.url);
  await server.kill();
  await until(() => limiter.status === 'degraded');
  await limiter.consume(calls, 'ann', 7);

  await server.launch();
  await until(() => limiter.status === 'up');
  expect(await firstCaller(limiter)).toMatchObject({ key: 'ann', used: 7 });
});

test.each([
  ['local', { calls: [1, 0], mails: [1, 2] }],
  ['allow', { calls: [3, 0], mails: [3, 0] }],
  ['deny', { calls: [0, 3], mails: [0, 3] }],
])("under onOutage: '%s', stats count as admitted only what was admitted", async (onOutage, expected) => {
  const server = await ownRedis();
  const { limiter } = await startService({ redis: server.url, instances: 1, stats: true, onOutage });
  await server.kill();
  await until(() => limiter.status === 'degraded');
  await atOnce(3, () => limiter.consumeAll([calls, mails].map((limit) => ({ limit, key: 'ann' }))));

  await server.launch();
  await until(() => limiter.status === 'up');
  const counts = (await limiter.stats()).map(({ name, admitted, refused }) => [name, [admitted, refused]]);
  expect(Object.fromEntries(counts)).toEqual(expected);
});

test.each(['empty', 'from an old snapshot'])(
  "after Redis comes back %s, no process undoes a script's unblock, reset of a block, or resetAll",
  async (how) => {
    const server = await ownRedis();
    const { limiter } = await boot(server.url);
    await limiter.consume(calls, 'ann', 900);
    await limiter.block(calls, 'ann', '1d');
    await limiter.block(calls, 'bob', '1d');
    await limiter.block(mails, 'cid', '1d');
    await atOnce(600, (key) => limiter.consume(logins, key, 5));
    if (how !== 'empty') await server.admin.save();

    const script = await boot(server.url);
    await script.limiter.unblock(calls, 'ann');
    await script.limiter.reset(mails, 'cid');
    await script.limiter.resetAll(logins);
    await script.app.close();
    const version = await server.admin.get('rl:{0}overrides:version');
    const follow = jest.spyOn(Notices.prototype, 'follow');
    cleanUp(() => follow.mockRestore());
    await limiter.consume(logins, 0, 2);
    await until(() => follow.mock.contexts.some((notices: any) => notices.version === version));

    await server.kill();
    await until(() => limiter.status === 'degraded');
    await server.launch();
    await until(() => limiter.status === 'up');
    expect(await limiter.peek(calls, 'ann')).toMatchObject({ allowed: true, used: 900 });
    expect((await limiter.peek(calls, 'bob')).reason).toBe('blocked');
    expect((await limiter.peek(mails, 'cid')).allowed).toBe(true);
    const used = await atOnce(600, async (key) => (await limiter.peek(logins, key)).used);
    expect(used).toEqual([2, ...Array(599).fill(0)]);
  },
);

test('a process that reconnects late restores its use, but not a block that was lifted meanwhile', async () => {
  const server = await ownRedis();
  const proxy = await startProxy(server.port);
  cleanUp(proxy.close);
  const [{ limiter: early }, { limiter: late }] = [await boot(server.url), await boot(proxy.url)];
  await early.block(calls, 'ann', '1d');
  await late.adjust(calls, 'ann', 900);

  proxy.losesRequests = true;
  await server.kill();
  await until(() => early.status === 'degraded' && late.status === 'degraded');
  await server.launch();
  await until(() => early.status === 'up');
  expect(await early.unblock(calls, 'ann')).toBe(true);
  proxy.losesRequests = false;
  proxy.cut();
  await until(() => late.status === 'up');
  expect(await late.peek(calls, 'ann')).toMatchObject({ allowed: true, used: 900 });
});

async function bootWithAcl(...more) {
  const server = await ownRedis();
  await server.admin.acl('SETUSER', 'limiter', 'on', '>secret', ...RELEASED_ACL, ...more);
  return { admin: server.admin, ...(await boot(server.url.replace('//', '//limiter:secret@'))) };
}

test('callers and resetAll need more than the smallest ACL, and their error names the command', async () => {
  const { limiter, admin } = await bootWithAcl();
  await limiter.consume(logins, 'ann');
  await limiter.block(logins, 'ann', '1h');

  expect(await limiter.unblock(logins, 'ann')).toBe(true);
  expect(ourLogs()).toMatchObject([{ level: 'warn', text: expect.stringContaining('HSET') }]);
  expect(await limiter.stats()).toMatchObject([{ admitted: 1 }]);
  await expect(firstCaller(limiter, logins)).rejects.toThrow(/ACL must allow SCAN/);
  await expect(limiter.resetAll(logins)).rejects.toThrow(/ACL must allow SCAN/);
  expect(limiter.status).toBe('up');

  await admin.acl('SETUSER', 'limiter', '+scan');
  expect(await firstCaller(limiter, logins)).toMatchObject({ used: 1 });
});

const FOR_SHOW_KEYS = ['+hset', '+pexpire', '+exists', '+hmget'];

test.each(FOR_SHOW_KEYS)('without %s, showKeys says what it needs, and stores no key for ever', async (missing) => {
  const { limiter, admin } = await bootWithAcl('+scan', ...FOR_SHOW_KEYS.filter((command) => command !== missing));
  const problems: string[] = [];
  for (const used of [1, 2]) {
    expect(await limiter.consume(calls, 'ann')).toMatchObject({ used, degraded: false });
    await firstCaller(limiter).catch(({ message }) => problems.push(message));
  }

  // A write that fails is logged once, and each read that fails rejects.
  problems.push(...ourLogs().map(({ text }) => text));
  const advice = expect.stringContaining('"showKeys", the ACL must allow HSET, PEXPIRE, EXISTS and HMGET');
  expect(problems).toEqual(['+hset', '+pexpire'].includes(missing) ? [advice] : [advice, advice]);
  for (const hash of await admin.keys('rl:{?}*:keys:*')) expect(await admin.pttl(hash)).toBeGreaterThan(0);

  await admin.acl('SETUSER', 'limiter', missing);
  await limiter.consume(calls, 'ann');
  expect(await firstCaller(limiter)).toMatchObject({ key: 'ann', used: 3 });
});

test('behind a proxy that shards, callers rejects instead of listing one shard', async () => {
  const proxy = await startTwemproxy(await atOnce(3, () => ownRedis()), {});
  cleanUp(proxy.stop);
  const { limiter } = await boot(proxy.url);
  await limiter.consume(calls, 'ann');

  await expect(firstCaller(limiter)).rejects.toThrow(/several shards/);
  const entries = await limiter.inspect('ann', [calls]);
  expect(entries).toMatchObject([{ used: 1 }]);
  const [{ id }] = entries;
  expect(await limiter.inspect(callerId(String(id)), [calls])).toMatchObject([{ key: 'ann', used: 1 }]);
  expect(await limiter.stats()).toMatchObject([{ admitted: 1 }]);
});
