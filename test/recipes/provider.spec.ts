// The recipes for workers, as docs/recipes/workers.md has them. test/processes has the provider's rates.
import { expect, test } from '@jest/globals';
import { ownRedis, sharedRedis, timed } from '../support/harness.js';
import { freePort } from '../support/net.mjs';
import { provide } from '../support/provider.js';
import { importRecipes } from '../support/recipes.js';
import { startWaiters } from '../support/waiting.js';

const redis = sharedRedis();
const { backfill, complete, forTenant } = await importRecipes('recipes/workers.md');

test.each(['30', '30.0', 'Thu, 01 Jan 1970 00:00:30 GMT', '0m30s'])(
  'Retry-After: %s stops all processes for that long, and fails no job',
  async (retryAfter) => {
    const { limiters, clock, left, failed, note, pass } = await startWaiters(redis.options(), 3);
    const provider = Object.assign(provide(clock), { retryAfter });
    for (const limiter of limiters) await (note('job', complete(limiter, 'Hello', 4000, 500)), pass(), pass());
    await pass(35_000, 1000);
    expect([provider.refusals, provider.calls[0], left.length, failed]).toEqual([1, 30_000, 3, []]);
  },
);

test('a 429 while Redis is down pauses the key, and fails no job', async () => {
  const { limiter, clock, left, failed, note, pass } = await startWaiters({
    redis: `redis://127.0.0.1:${await freePort()}`,
  });
  const provider = Object.assign(provide(clock), { retryAfter: '30' });
  note('job', complete(limiter, 'Hello', 4000, 500));
  await pass(35_000, 1000);
  expect([provider.calls, left.length, failed]).toEqual([[30_000], 1, []]);
});

test('tenants take turns, and urgent calls pass the backfill of another process', async () => {
  const { limiters, left, note, pass } = await startWaiters(redis.options(), 2);
  const call = (process, tenant, isUrgent = false) =>
    note(
      tenant,
      forTenant(limiters[process], tenant, isUrgent, () => {}),
    );
  for (let job = 0; job < 500; job++) call(0, `large ${job % 2}`);
  await pass(1000);
  for (let job = 0; job < 3; job++) call(0, 'small');
  for (let job = 0; job < 10; job++) call(1, `urgent ${job}`, true);
  await pass(2100);
  const timesOf = (name) => left.filter(([tenant]) => String(tenant).startsWith(name)).map(([, at]) => at);
  expect([timesOf('urgent'), timesOf('small').length]).toEqual([Array(10).fill(1000), 3]);
});

test('a plain script sends at the rate, and ends', async () => {
  const sent: object[] = [];
  (globalThis as any).send = (mail) => sent.push(mail);
  const [mails, { url }] = [[{ to: 1 }, { to: 2 }, { to: 3 }], await ownRedis()];
  const { ms } = await timed(() => backfill(url, mails));
  expect([sent, ms >= 195]).toEqual([mails, true]);
});
