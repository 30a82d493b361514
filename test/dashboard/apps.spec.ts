// The dashboard in apps that are set up as real ones are.
import { describe, expect, test } from '@jest/globals';
import { ValidationPipe, VersioningType } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { RateLimitDashboardModule } from 'nestjs-buckets/dashboard';
import { map } from 'rxjs';
import { route } from '../support/app-parts.js';
import { ADMIN, adminGuard, PLATFORMS, startDashboard } from '../support/dashboard.js';
import { cleanUp, compile } from '../support/harness.js';

describe.each(PLATFORMS)('on %s', (platform) => {
  test('the page is one document, with or without a trailing slash, under a strict policy', async () => {
    const { request, post } = await startDashboard({
      platform,
      dashboard: { path: ' /ops/limits/ ' },
      base: '/ops/limits',
    });
    for (const path of ['/ops/limits', '/ops/limits/']) {
      const { status, headers, body } = await request(path, ADMIN);
      expect([status, headers['content-type']]).toEqual([200, 'text/html; charset=utf-8']);
      expect(headers['cache-control']).toBe('no-store');
      expect(headers['content-security-policy']).toMatch(
        /^default-src 'none'; script-src 'sha256-.*frame-ancestors 'none'/,
      );
      expect(body).toMatch(/This includes uPlot.*Permission is hereby granted/s);
    }
    expect((await request('/ops/limits/other', ADMIN)).status).toBe(404);
    expect((await post('constructor', {})).status).toBe(404);
  });

  test.each([
    ['URI', { type: VersioningType.URI }],
    ['header', { type: VersioningType.HEADER, header: 'x-version' }],
  ])('it is under the global prefix, and outside %s versioning', async (_, versioning) => {
    const configure = (app) => app.setGlobalPrefix('api').enableVersioning({ ...versioning, defaultVersion: '2' });
    const { request, call } = await startDashboard({ platform, configure, base: '/api/admin/limits' });
    expect((await request('/api/admin/limits', ADMIN)).status).toBe(200);
    expect((await call('overview')).limits).toHaveLength(2);
  });

  test("the app's pipe, interceptor, filter and security headers change nothing", async () => {
    const configure = (app) => {
      app.useGlobalPipes(new ValidationPipe({ whitelist: true, forbidNonWhitelisted: true, transform: true }));
      app.useGlobalInterceptors({ intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) });
      app.useGlobalFilters({ catch: (_, host) => host.switchToHttp().getResponse().status(200).send({ ok: false }) });
      app.use((_, res, next) => {
        res.setHeader('Content-Security-Policy', "default-src 'self'");
        res.setHeader('Referrer-Policy', 'no-referrer');
        next();
      });
    };
    const { request, post } = await startDashboard({ platform, configure });
    const { headers, body } = await request('/admin/limits', ADMIN);
    expect(body).toMatch(/^<!doctype html>/);
    expect(headers['content-security-policy']).not.toContain("default-src 'self'");
    expect((await post('unblock')).body).toEqual({ fromDashboard: true, result: { found: false } });
    expect(await post('unblock', {})).toMatchObject({
      status: 400,
      body: { error: expect.stringContaining('"name"') },
    });
    expect((await post('unblock', {}, {})).body).toEqual({ ok: false });
  });

  test('Swagger does not list it', async () => {
    const { app } = await startDashboard({ platform, ...route() });
    expect(Object.keys(SwaggerModule.createDocument(app, new DocumentBuilder().build()).paths)).toEqual(['/']);
  });
});

test('it boots on a Fastify that ignores trailing slashes', async () => {
  const module = await compile({}, { imports: [RateLimitDashboardModule.register({ guards: [adminGuard] })] });
  const app: any = module.createNestApplication(new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } }));
  cleanUp(() => app.close());
  await app.init();
  for (const url of ['/admin/limits', '/admin/limits/']) {
    expect((await app.inject({ url, headers: ADMIN })).statusCode).toBe(200);
  }
});
