import { describe, expect, test } from '@jest/globals';
import { LeakyBucket, TokenBucket } from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { atOnce, ownRedis, recordEvents, startApp, timed } from '../support/harness.js';
import { until } from '../support/net.mjs';

describe.each(['express', 'fastify'])('on %s, with Redis frozen', (platform) => {
  async function start(limit, options = {}) {
    const server = await ownRedis();
    const limited = route(limit);
    return { server, ...limited, ...(await startApp({ redis: server.url, ...options }, { platform, ...limited })) };
  }

  test('requests are answered and limited, with no 5xx', async () => {
    const { server, statuses } = await start(TokenBucket(daily(3)));
    await statuses(1, '/');
    server.freeze();
    expect(await statuses(3, '/')).toEqual([200, 200, 429]);
  });

  test('what does not count is still given back', async () => {
    const { server, statuses, request, limiter } = await start(TokenBucket(daily(2, { count: 'failures' })));
    server.freeze();
    expect(await statuses(5, '/')).toEqual([200, 200, 200, 200, 200]);
    server.thaw();
    await until(() => limiter.status === 'up', 2000);
    expect((await request('/')).headers.ratelimit).toMatch('r=2;');
  });

  test("'deny' answers 503", async () => {
    const { server, request } = await start(TokenBucket(daily(3)), { onOutage: 'deny' });
    server.freeze();
    expect(await request('/')).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
  });

  test('the handler runs for 8 clients that gave up, as it would have without the wait for Redis', async () => {
    const { server, request, served, limiter } = await start(TokenBucket(daily(100)));
    await atOnce(8, () => request('/nowhere'));
    const decisions = recordEvents(limiter, 'decision');
    server.freeze();
    await atOnce(8, () => request('/', {}, { signal: AbortSignal.timeout(150) }).catch(() => {}));
    await until(() => decisions.length === 8);
    server.thaw();
    await until(() => limiter.status === 'up', 2000);
    expect(served).toHaveLength(8);
  });

  test('closing answers held requests with 503, and returns promptly', async () => {
    const { app, server, request, limiter } = await start(LeakyBucket({ capacity: 5, rate: 1, per: '10s' }));
    const decisions = recordEvents(limiter, 'decision');
    await request('/');
    const held = request('/');
    await until(() => decisions.length === 2);
    server.freeze();
    expect((await timed(() => app.close())).ms).toBeLessThan(1000);
    expect((await held).status).toBe(503);
  });
});
