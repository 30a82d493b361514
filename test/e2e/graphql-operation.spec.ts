import { createRequire } from 'node:module';
import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { UseGuards } from '@nestjs/common';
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

  test('holds one slot for all the steps of a mutation', async () => {
    const slot = concurrencyLimit({ name: 'slot', capacity: 1, key: () => 'all', charge: 'operation' });
    const used = async () => (await app.limiter.peek(slot, 'all')).used;
    const app = await start(slot, used);
    expect((await app.post('mutation { a: step b: step c: step }')).body).toEqual({ data: { a: 1, b: 1, c: 1 } });
    await until(async () => (await used()) === 0);
  });
});
