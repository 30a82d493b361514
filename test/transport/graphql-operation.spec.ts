import { createRequire } from 'node:module';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { UnauthorizedException, UseGuards } from '@nestjs/common';
import { GraphQLModule, Mutation, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { concurrencyLimit, RateLimitUsage, TokenBucket, tokenBucket } from 'nestjs-buckets';
import { daily } from '../support/app-parts.js';
import { sharedRedis, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';

const { getComplexity, simpleEstimator } = createRequire(import.meta.url)('graphql-query-complexity');
const redis = sharedRedis();

const typeDefs = `
  type Book { a: Int, b: Int, c: Int }
  type Query { book: Book, rare: Int, metered: Int }
  type Mutation { step: Int }
`;

const auth = {
  canActivate(context) {
    const { req } = context.getArgByIndex(2);
    req.user = { id: req.headers.user };
    return true;
  },
};

function complexity(_, ctx) {
  const { schema, operation, fragments, variableValues } = ctx.execution.getArgByIndex(3);
  const query = { kind: 'Document', definitions: [operation, ...Object.values(fragments)] };
  return getComplexity({ schema, query, variables: variableValues, estimators: [simpleEstimator()] });
}

describe.each([
  ['Apollo', 'express', ApolloDriver],
  ['Mercurius', 'fastify', MercuriusDriver],
])("charge: 'operation' on %s", (_, platform, driver) => {
  async function start(limit, step: () => unknown = () => 1) {
    let resolved = 0;
    @Resolver()
    @UseGuards(auth)
    class Root {
      @Query('book') book() {
        resolved++;
        return {};
      }
      @Query('rare') @TokenBucket(daily(1)) rare() {
        return 1;
      }
      @Query('metered') async metered(@RateLimitUsage() usage) {
        return (await usage.settle(7)).used;
      }
      @Mutation('step') step() {
        return step();
      }
    }
    const imports = [GraphQLModule.forRoot<any>({ typeDefs, driver })];
    const app = await startApp({ ...redis.options(), limits: [limit] }, { platform, imports, providers: [Root] });
    const post = (query, user = 'ada') =>
      app.request(
        '/graphql',
        { 'content-type': 'application/json', user },
        { method: 'POST', body: JSON.stringify({ query }) },
      );
    const codes = async (query, user = 'ada') =>
      ((await post(query, user)).body.errors ?? []).map((error) => error.extensions?.code);
    return { ...app, post, codes, resolved: () => resolved };
  }

  const threeFields = '{ x: book { a b c } y: book { a b c } z: book { ...all } } fragment all on Book { a b c }';

  test.each([
    ['an address', {}],
    ['a user', { key: (req) => req.user.id }],
  ])('charges %s a complexity of 12 once, and refuses all of the operation or none', async (_, more) => {
    const { post, codes, resolved } = await start(
      tokenBucket({ name: 'points', ...daily(30, more), cost: complexity, charge: 'operation' }),
    );
    expect((await post(threeFields)).headers.ratelimit).toMatch(/^"points";r=18;t=\d+$/);
    expect([await codes(threeFields), await codes(threeFields), resolved()]).toEqual([
      [],
      Array(3).fill('RATE_LIMITED'),
      6,
    ]);
  });

  test("stacks with a field's own limit, and can be settled", async () => {
    const { post, codes } = await start(tokenBucket({ name: 'points', ...daily(30), charge: 'operation' }));
    expect(await codes('{ a: rare b: rare book { a } }')).toEqual(['RATE_LIMITED']);
    expect((await post('{ book { a } metered }')).body.data.metered).toBe(8);
  });

  test.each([
    ['failures', [true, false], 1],
    ['failures', [false, true, false], 1],
    ['failures', [true, true], 0],
    ['successes', [false, true], 1],
    ['successes', [false, false], 0],
  ] as const)('with count: %s and fields that succeed as in %j, it charges %d', async (count, successes, used) => {
    const limit = tokenBucket({ name: 'tries', ...daily(5), count, charge: 'operation', key: () => 'all' });
    const left = [...successes];
    const { post, limiter } = await start(limit, () =>
      left.shift() ? 1 : Promise.reject(new UnauthorizedException()),
    );
    await post(`mutation { ${successes.map((_, i) => `step${i}: step`).join(' ')} }`);
    await until(async () => Math.round((await limiter.peek(limit, 'all')).used) === used);
    expect(left).toEqual([]);
  });

  test('two costs under one name stop the boot', async () => {
    const Points = (cost) => TokenBucket(daily(100, { name: 'points', cost, charge: 'operation' }));
    @Resolver()
    class Root {
      @Query('book') @Points(1) book() {}
      @Query('rare') @Points(50) rare() {}
    }
    const imports = [GraphQLModule.forRoot<any>({ typeDefs, driver })];
    const starting = startApp({}, { platform, imports, providers: [Root] });
    await expect(starting).rejects.toThrow(/Root.rare: "cost" is 50, but it is 1 .*Root.book/);
  });

  test('holds one slot for all the steps of a mutation', async () => {
    const slot = concurrencyLimit({ name: 'slot', capacity: 1, key: () => 'all', charge: 'operation' });
    const used = async () => (await app.limiter.peek(slot, 'all')).used;
    const app = await start(slot, used);
    expect((await app.post('mutation { a: step b: step c: step }')).body).toEqual({ data: { a: 1, b: 1, c: 1 } });
    await until(async () => (await used()) === 0);
  });
});
