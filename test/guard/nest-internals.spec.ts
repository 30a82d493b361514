// We rely on a few things that Nest does not promise. Each test changes one, and expects an error instead of silence.
import { describe, expect, jest, test } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { GraphQLModule, Query, ResolveField, ResolveReference, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { TokenBucket, tokenBucket, withRateLimitResponses } from 'nestjs-buckets';
import { firstValueFrom } from 'rxjs';
import { AuthGuard, daily, route } from '../support/app-parts.js';
import { cleanUp, compile, logs, startApp } from '../support/harness.js';
import { freePort } from '../support/net.mjs';

const UNSUPPORTED = 'This version of Nest may not be supported';
const { tryActivate } = GuardsConsumer.prototype;
const Limited = () => TokenBucket(daily(1));

function replace(object, method, implementation) {
  const spy = jest.spyOn(object, method).mockImplementation(implementation);
  cleanUp(() => spy.mockRestore());
}

/** As if Nest had renamed these metadata keys: our code and Nest's no longer mean the same by them. */
function rename(...keys) {
  const isOurs = () =>
    !/node_modules/.test(
      new Error()
        .stack!.split('\n')
        .slice(3)
        .find((line) => !line.includes('jest-mock'))!,
    );
  for (const method of ['getMetadata', 'getOwnMetadata', 'hasMetadata', 'defineMetadata', 'deleteMetadata']) {
    const original = Reflect[method];
    replace(Reflect, method, (key, ...rest) => original(keys.includes(key) && isOurs() ? `old ${key}` : key, ...rest));
  }
}

describe('the arguments of a call', () => {
  async function expectFailure() {
    const limited = route(UseGuards(AuthGuard), TokenBucket(daily(1, { key: (req) => req.user.id })));
    const { statuses } = await startApp({}, limited);
    expect([await statuses(2, '/', { user: 'ann' }), limited.served]).toEqual([[500, 500], []]);
    expect(logs.at(-1)!.text).toContain(UNSUPPORTED);
  }

  test('are copied by getArgs', async () => {
    replace(ExecutionContextHost.prototype, 'getArgs', function (this: any) {
      return [...this.args];
    });
    await expectFailure();
  });

  test('are copied for a later guard, which finds the request anyway', async () => {
    const { canActivate } = AuthGuard.prototype;
    replace(
      AuthGuard.prototype,
      'canActivate',
      (context) => ((context.args = [...context.args]), canActivate(context)),
    );
    const limited = route(UseGuards(AuthGuard), TokenBucket(daily(1, { key: (req) => req.user.id })));
    expect(await (await startApp({}, limited)).statuses(2, '/', { user: 'ann' })).toEqual([200, 429]);
  });
});

@Resolver()
class Root {
  @Query('book') @Limited() book() {}
}
@Resolver('Book')
class Fields {
  @ResolveField('title') @Limited() title() {}
}
@Resolver('Book')
class References {
  @ResolveReference() @Limited() find() {}
}
@WebSocketGateway()
class Messages {
  @SubscribeMessage('say') @Limited() say() {}
}
@WebSocketGateway()
@Limited()
class AllMessages {
  @SubscribeMessage('say') say() {}
}
@WebSocketGateway()
class Connections {
  @Limited() handleConnection() {}
}
@Controller()
class Jobs {
  @MessagePattern('run') @Limited() run() {}
}

test.each([
  ['graphql:resolver_type', Root, 'Root.book: this is no handler'],
  ['graphql:resolve_property', Fields, 'Fields.title: this is no handler'],
  ['graphql:resolve_reference', References, 'References.find: this is no handler'],
  ['websockets:message_mapping', Messages, 'Messages.say: this is no handler'],
  ['websockets:message_mapping', AllMessages, 'AllMessages: the class has no handler'],
  ['websockets:is_gateway', Connections, 'Connections.handleConnection: this is no handler'],
  ['microservices:pattern', Jobs, 'Jobs.run: this is no handler'],
  ['microservices:handler_type', Jobs, 'whether Jobs.run handles messages or events'],
  ['microservices:transport', Jobs, 'whether Jobs.run is a gRPC method'],
])('a new name for %s stops the boot of %p', async (key, type, message) => {
  const metadata = type === Jobs ? { controllers: [type] } : { providers: [type] };
  await compile({}, metadata);
  rename(key);
  await expect(compile({}, metadata)).rejects.toThrow(message);
});

describe('GraphQL', () => {
  const typeDefs = 'type Book { title: String } type Query { book: Book }';
  const imports = () => [GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs, fieldResolverEnhancers: ['guards'] })];

  test('a new token for its options stops the boot', async () => {
    const configure = (app) => {
      for (const { providers } of app.get(ModulesContainer).values()) {
        if (providers.has('GqlModuleOptions'))
          providers.set('renamed', providers.get('GqlModuleOptions')).delete('GqlModuleOptions');
      }
    };
    await expect(startApp({}, { imports: imports(), providers: [Root, Fields], configure })).rejects.toThrow(
      'finds no GraphQLModule',
    );
  });

  test('arguments that are copied for a later guard fail the call', async () => {
    const copying = { canActivate: (context) => Boolean((context.args = [...context.args])) };
    @Resolver()
    class Late {
      @Query('book') @UseGuards(copying) @TokenBucket(daily(1, { afterGuards: true })) book() {}
    }
    const { request } = await startApp({}, { imports: imports(), providers: [Late] });
    const init = { method: 'POST', body: '{"query":"{ book { title } }"}' };
    const { body } = await request('/graphql', { 'content-type': 'application/json' }, init);
    expect(body.errors[0].message).toContain(UNSUPPORTED);
  });

  test('guards that are run in another way fail the call, instead of hiding wrong passwords', async () => {
    @Resolver()
    class Counted {
      @Query('book') @TokenBucket(daily(1, { count: 'failures' })) book() {}
    }
    const { request } = await startApp({}, { imports: imports(), providers: [Counted] });
    replace(GuardsConsumer.prototype, 'tryActivate', tryActivate);
    const init = { method: 'POST', body: '{"query":"{ book { title } }"}' };
    const { body } = await request('/graphql', { 'content-type': 'application/json' }, init);
    expect(body.errors[0].message).toContain(UNSUPPORTED);
  });

  test('a resolver that we do not recognise fails, instead of escaping app-wide limits', async () => {
    @Resolver()
    class Plain {
      @Query('book') book() {}
    }
    rename('graphql:resolver_type');
    const { request } = await startApp(
      { limits: [tokenBucket({ name: 'app', ...daily(1) })] },
      { imports: imports(), providers: [Plain] },
    );
    const { body } = await request(
      '/graphql',
      { 'content-type': 'application/json' },
      { method: 'POST', body: '{"query":"{ book { title } }"}' },
    );
    expect(body.errors[0].message).toContain(UNSUPPORTED);
  });
});

test("a message handler that we do not recognise fails, instead of escaping its class's limits", async () => {
  @Controller()
  @Limited()
  class AllJobs {
    @MessagePattern('run') run() {
      return 'ok';
    }
  }
  rename('microservices:pattern');
  const transport = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } } as const;
  const app = (await compile({}, { controllers: [AllJobs] })).createNestMicroservice(transport);
  cleanUp(() => app.close());
  await app.listen();
  const client = ClientProxyFactory.create(transport);
  cleanUp(() => client.close());
  await expect(firstValueFrom(client.send('run', {}))).rejects.toMatchObject({ status: 'error' });
  expect(logs.at(-1)!.text).toContain(UNSUPPORTED);
});

describe('Swagger', () => {
  @Controller('free')
  class Free {
    @Get() list() {}
  }
  async function describeApp(change = (document) => document) {
    const { app } = await startApp({}, { controllers: [Free, ...route(Limited()).controllers] });
    return withRateLimitResponses(app, () => change(SwaggerModule.createDocument(app, new DocumentBuilder().build())));
  }

  test.each([[['swagger/apiExtension']], [['swagger/apiResponse']], [['swagger/apiExtension', 'swagger/apiResponse']]])(
    'a new name for %j is an error',
    async (keys) => {
      rename(...keys);
      await expect(describeApp()).rejects.toThrow(UNSUPPORTED);
    },
  );

  test('a document that leaves out every limited route is no error', async () => {
    const { paths } = await describeApp(({ paths }) => ({ paths: { '/free': paths['/free'] } }));
    expect(JSON.stringify(paths)).not.toMatch(/429|nestjs-buckets/);
  });
});
