// The recipes for workers, as docs/recipes/workers.md has them.
import { expect, test } from '@jest/globals';
import { ownRedis, sharedRedis, timed } from '../support/harness.js';
import { importRecipes } from '../support/recipes.js';
import { startWaiters } from '../support/waiting.js';

const redis = sharedRedis();
const { backfill, complete, forTenant, tokens } = await importRecipes('recipes/workers.md');
const WINDOW_MS = 60_000;

/** A provider that allows 600 requests and 60,000 tokens in any minute. A reply takes 2 s. */
function provide(clock, usedTokens = 500) {
  const provider = { calls: [] as number[], refusals: 0, retryAfter: undefined as string | undefined };
  (globalThis as any).callProvider = async () => {
    const recent = provider.calls.filter((at) => at > clock.now() - WINDOW_MS).length + 1;
    const { retryAfter } = provider;
    provider.retryAfter = undefined;
    if (retryAfter || recent > 600 || recent * usedTokens > 60_000) {
      provider.refusals++;
      return new Response(null, { status: 429, headers: retryAfter ? { 'retry-after': retryAfter } : {} });
    }
    provider.calls.push(clock.now());
    await new Promise((resolve) => clock.schedule(2000, resolve));
    return Response.json({ usedTokens });
  };
  return provider;
}

test.each([
  ['tokens', 500, 600, 120, undefined],
  ['tokens, with estimates of 4,000,', 500, 4000, 120, { capacity: 18_000 }],
  ['requests', 20, 20, 600, undefined],
])(
  'three processes use 90%% of a window that %s fill, and get no 429',
  async (_, used, expected, allowance, numbers) => {
    const { limiters, clock, note, pass } = await startWaiters(redis.options(), 3);
    const provider = provide(clock, used);
    if (numbers) for (const limiter of limiters) await limiter.override(tokens, numbers);
    for (let job = 0; job < 3 * allowance; job++) note(job, complete(limiters[job % 3], 'Hello', 4000, expected));
    // Steps of a whole number of turns, or the steps themselves would waste some of the rate.
    await pass(1.25 * WINDOW_MS, used === 20 ? 102 : 100);
    const inLastWindow = provider.calls.filter((at) => at > clock.now() - WINDOW_MS).length;
    expect(provider.refusals).toBe(0);
    expect(inLastWindow / allowance).toBeGreaterThanOrEqual(0.9);
  },
);

test.each(['30', '30.0', 'Thu, 01 Jan 1970 00:00:30 GMT', '0m30s'])(
  'Retry-After: %s stops all processes for that long, and fails no job',
  async (retryAfter) => {
    const { limiters, clock, left, failed, note, pass } = await startWaiters(redis.options(), 3);
    const provider = Object.assign(provide(clock), { retryAfter });
    for (const limiter of limiters) note('job', complete(limiter, 'Hello', 4000, 500));
    await pass(35_000, 1000);
    expect([provider.refusals, provider.calls[0], left.length, failed]).toEqual([1, 30_000, 3, []]);
  },
);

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
