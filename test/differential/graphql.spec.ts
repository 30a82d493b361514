import { once } from 'node:events';
import { connect } from 'node:net';
import { describe, expect } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { ForbiddenException, UseGuards } from '@nestjs/common';
import { Args, Context, GraphQLModule, Mutation, Query, ResolveField, Resolver, Subscription } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { createClient } from 'graphql-ws';
import { WebSocket } from 'ws';
import { cleanUp, startApp } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { appHeaders, compare, traffic } from './compare.js';

const typeDefs = `
  type Book { title: String }
  type Query { echo(text: String): String, books: [Book], broken: Int, secret: Int, tenant: String }
  type Mutation { save(id: Int, password: String): Boolean }
  type Subscription { ticks: Int }
`;

const QUERIES = {
  echo: (text) => `{ echo(text: ${JSON.stringify(text)}) }`,
  aliases: () => `{ ${Array.from({ length: 30 }, (_, i) => `a${i}: echo(text: "${i}")`).join(' ')} }`,
  list: () => '{ books { title } }',
  errors: () => '{ broken secret echo(text: "beside") }',
  context: () => '{ tenant }',
  mutations: (text, id) => `mutation { a: save(id: ${id}, password: ${JSON.stringify(text)}) b: save(id: ${-id - 1}) }`,
};

function resolvers(limited, saved) {
  @Resolver()
  @limited()
  class Root {
    @Query('echo') echo(@Args('text') text) {
      return text;
    }

    @Query('books') async books() {
      return Array.from({ length: 20 }, () => ({}));
    }

    @Query('broken') broken() {
      throw new ForbiddenException('no');
    }

    @Query('secret') @UseGuards({ canActivate: () => false }) secret() {}

    @Query('tenant') tenant(@Context() context) {
      return context.tenant;
    }

    @Mutation('save') save(@Args() { id, password }) {
      saved[id] = password ?? null;
      return true;
    }

    @Subscription('ticks') async *ticks() {
      yield* [{ ticks: 1 }, { ticks: 2 }];
    }
  }

  @Resolver('Book')
  class Books {
    @ResolveField('title') @limited() title() {
      return 'Emma';
    }
  }
  return [Root, Books];
}

describe.each([
  ['express', ApolloDriver, { subscriptions: { 'graphql-ws': true }, includeStacktraceInErrorResponses: false }],
  ['fastify', MercuriusDriver, { subscription: { fullWsTransport: true } }],
])('GraphQL on %s', (platform, driver, more) => {
  const operations = traffic(Object.keys(QUERIES));
  compare(
    async ({ options, limited }) => {
      const saved = {};
      const context = (given) => ({ tenant: 'acme', req: given.req ?? given });
      const fieldResolverEnhancers = ['guards', 'interceptors'];
      const { request, url } = await startApp(options, {
        platform,
        imports: [GraphQLModule.forRoot({ driver, typeDefs, context, fieldResolverEnhancers, ...more } as any)],
        providers: resolvers(limited, saved),
        configure: (app) => app.enableCors({ exposedHeaders: ['x-app'] }),
      });

      const headers = { 'content-type': 'application/json', origin: 'https://shop.example' };
      const answers = await Promise.all(
        operations.map(async ({ kind, id, text }) => {
          const body = JSON.stringify({ query: QUERIES[kind](text, id) });
          const answer = await request('/graphql', headers, { method: 'POST', body });
          // GraphQL lists errors in the order in which the fields end, and the ETag follows that.
          answer.body.errors?.sort((a, b) => a.path[0].localeCompare(b.path[0]));
          return { ...answer, headers: appHeaders({ ...answer.headers, etag: undefined }) };
        }),
      );

      const body = JSON.stringify({ query: QUERIES.mutations('hung up', 1000) });
      const socket = connect(Number(new URL(url).port), '127.0.0.1');
      const head = `POST /graphql HTTP/1.1\r\nhost: shop\r\ncontent-type: application/json\r\ncontent-length: ${body.length}`;
      await once(socket.end(`${head}\r\n\r\n${body}`).resume(), 'close');
      await until(() => (-1001) in saved, 5000).catch(() => {});

      const client = createClient({ url: `${url.replace('http', 'ws')}/graphql`, webSocketImpl: WebSocket });
      cleanUp(() => client.dispose());
      const ticks: unknown[] = [];
      for await (const { data } of client.iterate({ query: 'subscription { ticks }' })) ticks.push(data);
      return { answers, saved, ticks };
    },
    ({ answers, saved, ticks }) => {
      expect(answers.filter(({ body }) => body.errors)).toHaveLength(2);
      expect([Object.keys(saved).length, saved[1000], ticks]).toEqual([6, 'hung up', [{ ticks: 1 }, { ticks: 2 }]]);
    },
  );
});
