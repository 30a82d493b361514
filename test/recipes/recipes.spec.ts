// The short recipes in docs/recipes, as those pages have them.
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, Get, Inject, Req } from '@nestjs/common';
import { Field, GraphQLModule, Int, ObjectType, Query, Resolver } from '@nestjs/graphql';
import { metrics, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { ManualClock, RateLimitService, TokenBucket } from 'nestjs-buckets';
import { daily, route } from '../support/app-parts.js';
import { atOnce, ourLogs, sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { importRecipes } from '../support/recipes.js';

const redis = sharedRedis();
const proxies = await importRecipes('recipes/proxies.md');
const graphql = await importRecipes('recipes/graphql.md');
const responses = await importRecipes('recipes/responses.md');
const deployment = await importRecipes('recipes/deployment.md');

describe.each(['express', 'fastify'])('proxies on %s', (platform) => {
  const [CLIENT, FORGED] = ['203.0.113.9', '198.51.100.1'];
  const forwarded = (...added) => ({ 'x-forwarded-for': [FORGED, CLIENT, ...added].join(', ') });
  @Controller()
  class Echo {
    constructor(@Inject(RateLimitService) private readonly limiter) {}
    @Get() address(@Req() req) {
      return String(this.limiter.addressOf(req));
    }
  }

  test.each([
    ['an AWS load balancer', 0, forwarded()],
    ['Fly or Google', 1, forwarded('192.0.2.7')],
    ['CloudFront', 2, { ...forwarded('192.0.2.7'), 'cloudfront-viewer-address': `${CLIENT}:46532` }],
    ['Cloudflare', 3, { ...forwarded('192.0.2.7'), 'cf-connecting-ip': CLIENT }],
    ['your own proxies', 4, forwarded('10.1.2.3', '10.4.5.6')],
  ])('the client is found behind %s', async (_, line, headers) => {
    const { request } = await startApp(
      { ...redis.options(), ...proxies.options[line] },
      { platform, controllers: [Echo] },
    );
    expect([(await request('/', headers)).body, ourLogs()]).toEqual([CLIENT, []]);
  });
});

describe('GraphQL', () => {
  @ObjectType()
  class Shelf {
    @Field(() => Int, { nullable: true }) width;
    @Field(() => Int, { nullable: true }) height;
  }
  @Resolver()
  class Shelves {
    @Query(() => Shelf) shelf() {
      return {};
    }
  }

  async function start(options) {
    const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true })];
    const parts = { imports, providers: [graphql.BooksResolver, Shelves], controllers: route().controllers };
    const { request } = await startApp({ ...options, clock: new ManualClock() }, parts);
    const post = (body) =>
      request('/graphql', { 'content-type': 'application/json' }, { method: 'POST', body: JSON.stringify(body) });
    return { request, post };
  }

  test('a query costs its argument, or the default', async () => {
    const { post } = await start({});
    expect((await post({ query: '{ books }' })).headers.ratelimit).toContain('r=80;');
    expect((await post({ query: '{ books(first: 75) }' })).headers.ratelimit).toContain('r=5;');
    expect((await post({ query: '{ books }' })).body.errors[0].extensions.code).toBe('RATE_LIMITED');
  });

  test('an operation costs its complexity once, and a plain route costs 1', async () => {
    const { post, request } = await start(graphql.options[0]);
    const query = `query ($skip: Boolean!) { a: shelf { width } b: shelf { ...all } c: shelf @skip(if: $skip) { width } }
      fragment all on Shelf { width height }`;
    expect((await post({ query, variables: { skip: true } })).headers.ratelimit).toContain('r=995;');
    expect((await request('/')).headers.ratelimit).toContain('r=994;');
  });
});

describe('responses', () => {
  const { controllers } = route(TokenBucket(daily(1, { name: 'search' })));
  const start = (configure) => startApp({ clock: new ManualClock() }, { controllers, configure });

  test('a refusal is problem+json, with our headers', async () => {
    const { request } = await start((app) => app.useGlobalFilters(new responses.ProblemFilter()));
    await request('/');
    expect(await request('/')).toMatchObject({
      status: 429,
      headers: { 'content-type': 'application/problem+json; charset=utf-8', 'retry-after': '86400' },
      body: {
        type: 'https://iana.org/assignments/http-problem-types#quota-exceeded',
        title: 'Too Many Requests',
        status: 429,
        detail: 'The limit "search" is used up.',
        'violated-policies': ['search'],
      },
    });
  });

  test('the API document has the limit and the 429', async () => {
    const { request } = await start(responses.serveDocs);
    const operation = (await request('/docs-json')).body.paths['/'].get;
    expect([Object.keys(operation.responses), operation.description]).toEqual([
      ['200', '429'],
      expect.stringContaining('search'),
    ]);
  });
});

test("OpenTelemetry counts the decisions, and each lands on its own request's span", async () => {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const traced = (req, res, next) =>
    trace.getTracer('test').startActiveSpan('request', (span) => {
      res.on('finish', () => span.setAttribute('status', res.statusCode).end());
      next();
    });
  const { request } = await startApp(redis.options(), {
    controllers: route(TokenBucket(daily(3, { name: 'search' }))).controllers,
    providers: [deployment.RateLimitTelemetry],
    configure: (app) => app.use(traced),
  });
  await atOnce(10, () => request('/'));

  await until(() => exporter.getFinishedSpans().length === 10);
  const outcomeOf = ({ attributes }: any) => attributes['rate_limit.outcome'];
  const spans = exporter.getFinishedSpans().map((span) => `${span.attributes.status} ${span.events.map(outcomeOf)}`);
  expect(spans.sort()).toEqual([...Array(3).fill('200 allowed'), ...Array(7).fill('429 exhausted')]);
  const { dataPoints } = (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics[0];
  expect(dataPoints.map((point) => `${point.value} ${outcomeOf(point)}`)).toEqual(['3 allowed', '7 exhausted']);
});
