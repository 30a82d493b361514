// The recipes for workers, as docs/recipes/workers.md has them.
import { expect, test } from '@jest/globals';
import { ownRedis, sharedRedis, timed } from '../support/harness.js';
import { importRecipes } from '../support/recipes.js';
import { startWaiters } from '../support/waiting.js';

const redis = sharedRedis();
const { backfill, complete, forTenant, roughTokens, tokens } = await importRecipes('recipes/workers.md');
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
  ['tokens', 0.95, 500, 600, 120, tokens],
  ['requests', 0.95, 20, 20, 600, tokens],
  ['rough estimates', 0.8, 500, 4000, 120, tokens],
  ['rough estimates in a bucket', 0.9, 500, 4000, 120, roughTokens],
])(
  'if %s fill the window, three processes use %d of it, and get no 429',
  async (_, share, used, expected, allowance, limit) => {
    const { limiters, clock, note, pass } = await startWaiters(redis.options(), 3);
    const provider = provide(clock, used);
    // The recipe names its own limit.
    for (const limiter of limiters) {
      const run = limiter.run.bind(limiter);
      limiter.run = ([first, second]: any, ...rest: [any]) => run([first, { ...second, limit }], ...rest);
    }
    for (let job = 0; job < 4 * allowance; job++) note(job, complete(limiters[job % 3], 'Hello', 4000, expected));
    await pass(3 * 61_000 - 1000, limit === tokens ? 1000 : 200);
    expect(provider.refusals).toBe(0);
    expect(provider.calls.length / allowance / ((3 * 61_000) / WINDOW_MS)).toBeGreaterThanOrEqual(share);
  },
);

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
