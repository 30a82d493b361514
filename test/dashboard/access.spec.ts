import { describe, expect, test } from '@jest/globals';
import { Inject, Injectable, Module, SetMetadata } from '@nestjs/common';
import { RateLimitService, tokenBucket } from 'nestjs-buckets';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';
import { CALL_NAMES } from '../../lib/dashboard/calls.js';
import { route } from '../support/app-parts.js';
import { ADMIN, adminGuard, BODIES, PLATFORMS, startDashboard } from '../support/dashboard.js';
import { recordEvents } from '../support/harness.js';
import { until } from '../support/net.mjs';

test.each([
  [undefined, 'anyone could open it'],
  [{}, 'anyone could open it'],
  [{ guards: [] }, 'anyone could open it'],
  [{ guards: [adminGuard, undefined] }, 'guards[1] is no guard'],
  [{ guards: [() => false] }, 'guards[0] is no guard'],
  [{ guards: [class NoMethod {}] }, 'guards[0] is no guard'],
  [{ guard: [adminGuard] }, '"guard" is not an option'],
  [{ guards: [adminGuard], path: '/' }, '"path" must be a path of its own'],
  [{ guards: [adminGuard], path: ':tenant/limits' }, '"path" must be a path of its own'],
  [{ guards: [adminGuard], origin: 'admin.internal:8080' }, '"origin" must be a scheme and a host'],
  [{ guards: [adminGuard], decorators: 'public' }, '"decorators" must be a list'],
  [{ guards: [adminGuard], onChange: 'log' }, '"onChange" must be a function'],
])('the options %j stop the boot', (options: any, message) => {
  expect(() => RateLimitDashboardModule.register(options)).toThrow(message);
});

test.each(PLATFORMS)('on %s, a decorator lets it pass a global guard, but not its own', async (platform) => {
  const onlyPublic = { canActivate: (context) => Reflect.hasMetadata('isPublic', context.getHandler()) };
  const configure = (app) => app.useGlobalGuards(onlyPublic);
  const closed = await startDashboard({ platform, configure });
  expect((await closed.post('inspect')).status).toBe(403);

  const dashboard = { decorators: [SetMetadata('isPublic', true)] };
  const { post, request } = await startDashboard({ platform, configure, dashboard });
  expect([(await request('/admin/limits', ADMIN)).status, (await post('inspect')).status]).toEqual([200, 200]);
  expect((await post('inspect', BODIES.inspect, {})).status).toBe(403);
});

test('these tests know every call', () => {
  expect(Object.keys(BODIES)).toEqual(CALL_NAMES);
});

describe.each(PLATFORMS)('on %s', (platform) => {
  test('every route is behind the guards', async () => {
    const { url, request, post, limiter } = await startDashboard({ platform });
    const changes = recordEvents(limiter, 'change');
    for (const path of ['', '/']) expect((await request(`/admin/limits${path}`)).status).toBe(403);
    expect((await fetch(`${url}/admin/limits`, { method: 'HEAD' })).status).toBe(403);
    for (const name of CALL_NAMES) expect((await post(name, BODIES[name], {})).status).toBe(403);
    expect(changes).toEqual([]);
    for (const name of CALL_NAMES) expect((await post(name)).status).toBe(200);
  });

  test('a guard may be a class, with providers from `imports`, and every guard must agree', async () => {
    @Module({ providers: [{ provide: 'staff', useValue: ['ada'] }], exports: ['staff'] })
    class StaffModule {}
    @Injectable()
    class StaffGuard {
      constructor(@Inject('staff') private staff) {}
      canActivate(context) {
        return this.staff.includes(context.switchToHttp().getRequest().admin);
      }
    }
    const dashboard = { guards: [adminGuard, StaffGuard], imports: [StaffModule] };
    const { request } = await startDashboard({ platform, dashboard });
    expect((await request('/admin/limits', ADMIN)).status).toBe(200);
    expect((await request('/admin/limits', { 'x-admin': 'bob' })).status).toBe(403);
  });

  test('under CORS that allows everything, another origin can neither read nor change', async () => {
    const configure = (app) => app.enableCors({ origin: true, credentials: true });
    const { url, request, post, limiter } = await startDashboard({ platform, configure });
    const changes = recordEvents(limiter, 'change');
    const strangers = [
      { origin: 'https://other.example', 'sec-fetch-site': 'cross-site' },
      { origin: 'https://blog.shop.example', 'sec-fetch-site': 'same-site' },
      { origin: 'http://other.example' },
      { origin: 'http://other.example', 'x-forwarded-host': 'other.example' },
      { origin: 'http://127.0.0.1:1' },
      { origin: 'null' },
    ];
    for (const stranger of strangers) {
      for (const name of CALL_NAMES) {
        const { status, headers, body } = await post(name, BODIES[name], { ...ADMIN, ...stranger });
        expect([status, headers['access-control-allow-origin'], body.result]).toEqual([403, undefined, undefined]);
      }
      const page = await request('/admin/limits', { ...ADMIN, ...stranger });
      expect(page.headers['access-control-allow-origin']).toBeUndefined();
    }
    expect(changes).toEqual([]);
    expect((await post('block', BODIES.block, { ...ADMIN, origin: url })).status).toBe(200);
  });

  test('behind a proxy that changes Host, the browser or the option tells its own origin', async () => {
    const { post } = await startDashboard({ platform, dashboard: { origin: 'http://Admin.internal:8080/' } });
    const from = (headers) => post('overview', {}, { ...ADMIN, ...headers });
    expect((await from({ origin: 'https://shop.example', 'sec-fetch-site': 'same-origin' })).status).toBe(200);
    expect((await from({ origin: 'http://admin.internal:8080' })).status).toBe(200);
    expect((await from({ origin: 'http://admin.internal' })).body.error).toMatch(/Host header.*"origin" option/);
  });

  test.each([
    ['no prefix', '/admin/limits', () => {}],
    ['a prefix', '/api/admin/limits', (app) => app.setGlobalPrefix('/api/')],
    ['a prefix with a parameter', '/eu/api/admin/limits', (app) => app.setGlobalPrefix(':region/api')],
    [
      'a prefix that leaves it out',
      '/admin/limits',
      (app) => app.setGlobalPrefix('api', { exclude: ['admin/{*rest}'] }),
    ],
  ])('with %s, no limit locks an admin out', async (_, base, setPrefix) => {
    const once = (name) => tokenBucket({ name, capacity: 1, rate: 1, per: '1d' });
    const configure = (app) => {
      setPrefix(app);
      app.use(app.get(RateLimitService).middleware('edge'));
    };
    const options = { limits: [once('app')], definitions: [once('edge')] };
    const { request, call } = await startDashboard({ platform, options, configure, base });
    for (const name of ['app', 'edge']) await call('override', { name, everyone: true, numbers: { capacity: 0 } });
    expect((await request(`${base}/other`)).status).toBe(429);
    for (const end of ['', '/', '?from=ticket']) expect((await request(base + end, ADMIN)).status).toBe(200);
    const { overrides } = await call('overview');
    for (const override of overrides.items) expect(await call('clearOverride', override)).toEqual({ found: true });
    expect(overrides.total).toBe(2);
  });

  test('it answers while requests are shed, and says so', async () => {
    const options = { shedLoad: { maxWait: '10ms', isFull: () => true } };
    const { request, call } = await startDashboard({ platform, options, ...route() });
    await until(async () => (await request('/')).status === 503);
    expect((await call('overview')).health).toMatchObject({ shedLoad: true, overload: { cause: 'dependency' } });
    expect((await request('/admin/limits', ADMIN)).status).toBe(200);
  });
});
