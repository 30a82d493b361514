import { describe, expect, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { All, Controller, HttpCode, HttpException, UseGuards } from '@nestjs/common';
import { GraphQLModule, Mutation, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import fc from 'fast-check';
import { ManualClock, Quota, TokenBucket } from 'nestjs-buckets';
import { daily } from '../support/app-parts.js';
import { sharedRedis, startApp } from '../support/harness.js';
import { seeded } from '../support/seed.js';

const redis = sharedRedis();
const CAPACITY = 3;

/** The ways to write "the user, or else whom the client names". Each needs the guards, and some break on a bad body. */
const KEYS = [
  (req) => req.user?.id ?? req.ip,
  (req) => req.user?.id ?? req.body.name.toLowerCase(),
  ({ user, body }) => user?.id ?? body.name.toLowerCase(),
  ({ body, user }) => user?.id ?? body.name.toLowerCase(),
  ({ body: { name } = {} as any, user }) => user?.id ?? name.toLowerCase(),
  ({ body: { name } = {} as any, user }) => user?.id ?? name.split('n')[1].length,
  async ({ headers, user }) => user?.id ?? headers['x-account'].trim(),
  (req) => req.user?.id ?? req.query.name,
  (req, ctx) => req.user?.id ?? requestOf(ctx.execution).headers['x-account'],
  (req, ctx) => req.user?.id ?? ctx.execution.getArgByIndex(1).name.trim(),
];

const requestOf = (context) => (context.getType() === 'http' ? context.getArgByIndex(0) : context.getArgByIndex(2).req);

/** The request says what the guard is to make of it. */
let reached = 0;
const guard = {
  async canActivate(context) {
    const req = requestOf(context);
    const { verdict, user } = req.headers;
    reached++;
    if (verdict === 'crash') throw new Error('The database is down');
    if (verdict !== 'pass' && verdict !== 'false') throw new HttpException('rejected', Number(verdict));
    req.user = { id: user };
    return verdict === 'pass';
  },
};

const call = fc.record({
  address: fc.nat(1),
  method: fc.constantFrom('GET', 'GET', 'HEAD', 'POST', 'POST', 'POST', 'DELETE'),
  scheme: fc.constantFrom('Bearer', 'Bearer', 'Bearer', 'Basic', 'basic'),
  verdict: fc.constantFrom('pass', 'pass', '401', '401', '401', '400', 'false', '500', '503', 'crash'),
  name: fc.constantFrom<unknown>('ann', 'Bob', '', ['ann'], { toLowerCase: 1 }, 7, null, undefined),
  hasBody: fc.constantFrom(true, true, true, false),
  field: fc.constantFrom('password', 'newPassword', 'otp', 'passengers', 'note'),
});

describe.each([
  ['Express', 'express', undefined],
  ['Fastify', 'fastify', undefined],
  ['Apollo', 'express', ApolloDriver],
  ['Mercurius', 'fastify', MercuriusDriver],
])('on %s', (_, platform, driver) => {
  test('rejections refuse only requests that carry a password, once too many were wrong, and no quota', async () => {
    let [key, run, users, refusals] = [KEYS[0] as any, 0, 0, 0];
    const options = redis.options();
    const common = { key: (req, ctx) => key(req, ctx) };
    const bucket = TokenBucket(daily(CAPACITY, { name: 'bucket', ...common }));
    const quota = Quota({ name: 'quota', capacity: 1, per: 'month', ...common });
    @Controller('api')
    @UseGuards(guard)
    @bucket
    @quota
    class Api {
      @All() @HttpCode(200) call() {}
    }
    @Resolver()
    @UseGuards(guard)
    @bucket
    @quota
    class Root {
      @Query('read') read() {}
      @Mutation('write') write() {}
    }
    const typeDefs =
      'type Query { read: Int } type Mutation { write(password: Int, newPassword: Int, otp: Int, passengers: Int, note: Int): Int }';
    const parts = driver
      ? { imports: [GraphQLModule.forRoot<any>({ driver, typeDefs })], providers: [Root] }
      : { controllers: [Api] };
    const { url } = await startApp({ ...options, trustProxy: 1, clock: new ManualClock() }, { platform, ...parts });

    /** Gives the name of the limit that refused, if one did. */
    async function send({ address, method, scheme, verdict, name, hasBody, field }) {
      const isRead = method === 'GET' || method === 'HEAD';
      const query = driver && (isRead ? '{ read }' : `mutation { write(${field}: 1) }`);
      const body = driver || (hasBody && !isRead) ? JSON.stringify({ query, name, [field]: 1 }) : undefined;
      const headers = {
        ...(body && { 'content-type': 'application/json' }),
        ...(typeof name === 'string' && { 'x-account': name }),
        'x-forwarded-for': `10.${run >> 8}.${run & 255}.${address}`,
        authorization: `${scheme} secret`,
        user: `user ${users++}`,
        verdict,
      };
      const response = await fetch(`${url}/${driver ? 'graphql' : 'api'}`, {
        method: driver ? 'POST' : method,
        headers,
        body,
      });
      const isRefused = (await response.text()).includes('RATE_LIMITED') || response.status === 429;
      return isRefused ? /"([^"]*)";r=0/.exec(response.headers.get('ratelimit')!)![1] : undefined;
    }

    /** Without the logs of the deposits that were refunded. */
    const countStates = async () =>
      (await redis.server.callerKeys(options.prefix)).filter((name) => !name.endsWith(':r')).length;

    const calls = fc.array(call, { minLength: 15, maxLength: 30 });
    const property = fc.asyncProperty(calls, async (drawn) => {
      key = KEYS[run++ % KEYS.length];
      const [wrong, usersBefore] = [[0, 0], await countStates()];
      let passed = 0;
      for (const each of drawn) {
        const sendsField = !['GET', 'HEAD'].includes(each.method) && (each.hasBody || driver !== undefined);
        const mayGuess = (sendsField && !['passengers', 'note'].includes(each.field)) || each.scheme !== 'Bearer';
        const isRefused = mayGuess && wrong[each.address] >= CAPACITY;
        const before = reached;
        expect([each, await send(each), reached - before]).toEqual(
          isRefused ? [each, 'bucket', 0] : [each, undefined, 1],
        );
        if (isRefused) refusals++;
        else if (each.verdict === 'pass') passed++;
        else if (mayGuess && /^4|false/.test(each.verdict)) wrong[each.address]++;
      }
      // A request after the last one, so that Redis has got every charge.
      await send({ ...drawn[0], method: 'GET', scheme: 'Bearer', verdict: 'pass' });
      const added = (await countStates()) - usersBefore;
      expect(added).toBe(2 * (passed + 1) + wrong.filter(Boolean).length);
    });
    await fc.assert(property, { ...seeded(2 * KEYS.length), endOnFailure: true });
    expect(refusals).toBeGreaterThan(5);
  });
});
