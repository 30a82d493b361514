import { beforeAll, expect, test } from '@jest/globals';
import { LeakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import { registerMetrics } from 'nestjs-buckets/prometheus';
import { Registry } from 'prom-client';
import { Limiter } from '../../lib/limiter/limiter.js';
import { route } from '../support/app-parts.js';
import { atOnce, inTurn, sharedRedis, startApp, startService } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { importRecipes } from '../support/recipes.js';

const redis = sharedRedis();
const search = tokenBucket({ name: 'search', capacity: 20, rate: 10 });
let recipes;
beforeAll(async () => {
  recipes = await importRecipes('operations.md');
});

test('support finds what refuses a customer and undoes it, and the audit log has each change', async () => {
  const { limiter } = await startService({ ...redis.options(), clock: new ManualClock(), definitions: [search] });
  await limiter.consume(search, 'user-42', 15);
  await limiter.block(search, 'user-42', '1h');
  const lines: string[] = [];
  recipes.auditChanges(limiter, (line) => lines.push(line));

  expect(await recipes.helpCustomer(limiter)).toMatchObject([{ name: 'search', reason: 'blocked', used: 15 }]);
  expect(await limiter.peek(search, 'user-42')).toMatchObject({ allowed: true, remaining: 5 });
  expect((await limiter.peek(search, 'user-43')).allowed).toBe(true);
  expect(lines.map((line) => JSON.parse(line).action)).toEqual(['unblock', 'block', 'reset']);
  expect(lines.join()).not.toContain('user-4');
});

test('the overrides leave the numbers for everyone and the partner', async () => {
  const { limiter } = await startService({ definitions: [search] });
  await recipes.changeNumbers(limiter);
  expect(limiter.overrides()).toMatchObject([{ capacity: Infinity, note: 'ticket 481' }]);
});

// Twice, because the second app registers the same names in the global registry.
test.each(['express', 'fastify'])('on %s, metrics count decisions, waits and round trips', async (platform) => {
  const clock = new ManualClock();
  const { controllers } = route(LeakyBucket({ name: 'paced', capacity: 2, rate: 1 }));
  const parts = { platform, controllers: [...controllers, recipes.MetricsController] };
  const { request, limiter } = await startApp({ ...redis.options(), clock }, parts);
  const metrics = async () => (await request('/metrics')).body;

  await request('/');
  const held = request('/');
  await until(() => limiter.health().waiting.paced === 1);
  expect((await request('/')).status).toBe(429);
  expect(await metrics()).toContain('rate_limit_waiting{limit="paced"} 1');
  clock.advance(1000);
  await held;

  const text = await metrics();
  expect(text).toContain('rate_limit_decisions_total{limit="paced",outcome="allowed",dry_run="false"} 2');
  expect(text).toContain('rate_limit_decisions_total{limit="paced",outcome="exhausted",dry_run="false"} 1');
  expect(text).toContain('rate_limit_waiting{limit="paced"} 0');
  expect(text).toContain('rate_limit_wait_seconds_sum{limit="paced"} 1\n');
  expect(text).toMatch(/rate_limit_redis_seconds_count [1-9]/);
  expect(text).not.toContain('127.0.0.1');
});

test('metrics count shed requests, and bound the names that an app makes up', async () => {
  const { app, limiter } = await startService();
  const registry = new Registry();
  registerMetrics(limiter, registry);
  const { reporter } = app.get(Limiter);
  reporter.reportOverload({ type: 'overload', cause: 'cpu', routes: [], dryRun: false });
  await inTurn(2, () =>
    reporter.reportOverload({ type: 'shed', cause: 'cpu', route: 'A.b', priority: 0, dryRun: false }),
  );
  await atOnce(1005, (i) => limiter.consume({ ...search, name: `made up ${i}` }, 'k'));

  const text = await registry.metrics();
  expect(text).toContain('rate_limit_shed_total{route="A.b",cause="cpu",dry_run="false"} 2');
  expect(text).toContain('rate_limit_overloaded 1');
  expect(text).toContain('limit="(other)",outcome="allowed",dry_run="false"} 5');
});
