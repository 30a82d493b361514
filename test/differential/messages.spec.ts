import { describe, expect } from '@jest/globals';
import { Catch, Controller, UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import {
  ClientProxyFactory,
  EventPattern,
  GrpcMethod,
  GrpcStreamCall,
  GrpcStreamMethod,
  MessagePattern,
  RpcException,
} from '@nestjs/microservices';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { lastValueFrom, map, of, reduce, throwError, toArray } from 'rxjs';
import { cleanUp, startApp } from '../support/harness.js';
import { APP_KINDS, grpcClient, grpcTransport, standalone, tcpTransport } from '../support/microservices.js';
import { until } from '../support/net.mjs';
import { ADAPTERS, connectSocket } from '../support/socket-clients.js';
import { compare, traffic } from './compare.js';

const passOn = { intercept: (_, next) => next.handle() };
const inOrder = (list) => list.map((each) => JSON.stringify(each)).sort();

describe.each(ADAPTERS)('a gateway on %s', (kind, Adapter) => {
  const messages = traffic(['echo', 'stream', 'broken', 'secret', 'intercepted']);
  compare(
    async ({ options, limited }) => {
      const seen: unknown[] = [];
      let open = 0;

      @Catch()
      class Everything {
        catch(error, host) {
          seen.push({ error: error.message, data: host.switchToWs().getData() });
        }
      }

      @WebSocketGateway()
      @UseFilters(new Everything())
      @limited()
      class Chat {
        @limited()
        handleConnection(client) {
          open++;
          if (kind === 'ws') client.once('message', (text) => seen.push({ first: JSON.parse(text).event }));
          else client.once('hello', () => seen.push({ first: 'hello' }));
        }

        handleDisconnect() {
          open--;
        }

        @SubscribeMessage('echo') echo(_, data) {
          seen.push(data);
          return { event: 'echo', data };
        }

        @SubscribeMessage('stream') stream(_, data) {
          seen.push(data);
          return of(1, 2).pipe(map((n) => ({ event: 'stream', data: { ...data, n } })));
        }

        @SubscribeMessage('broken') broken() {
          throw new Error('broken');
        }

        @SubscribeMessage('secret') @UseGuards({ canActivate: () => false }) secret() {}

        @SubscribeMessage('intercepted') @UseInterceptors(passOn) intercepted(_, data) {
          seen.push(data);
        }
      }

      const configure = (app) => app.useWebSocketAdapter(new Adapter(app));
      const { url } = await startApp(options, { providers: [Chat], configure });
      const client = await connectSocket(kind, url);
      client.send('hello');
      for (const { kind: event, id, text } of messages) client.send(event, { id, text });
      await until(() => client.inbox.length === 6 && seen.length === 11, 5000).catch(() => {});

      // The server reads these messages, and then the hang-up in its next turn.
      client.send('intercepted', { id: 'last' });
      client.send('echo', { id: 'very last' });
      await new Promise((resolve) => setTimeout(() => setImmediate(resolve)));
      client.close();
      await until(() => open === 0 && seen.length === 13, 5000).catch(() => {});
      const answers = client.inbox.filter(({ data }) => data.id !== 'very last');
      return { answers: inOrder(answers), seen: inOrder(seen), open };
    },
    ({ answers, seen, open }) => expect([answers.length, seen.length, open]).toEqual([6, 13, 0]),
  );
});

describe.each(APP_KINDS)('messages and events in %s', (_, startServer) => {
  const messages = traffic(['echo', 'stream', 'invalid', 'broken', 'secret']);
  compare(
    async ({ options, limited }) => {
      const events: unknown[] = [];

      @Catch()
      class Everything {
        catch(error) {
          return throwError(() => ({ caught: error.message }));
        }
      }

      @Controller()
      @limited()
      class Jobs {
        @MessagePattern('echo') echo(data) {
          return data;
        }

        @MessagePattern('stream') @UseInterceptors(passOn) stream(data) {
          return of(data, data);
        }

        @MessagePattern('invalid') invalid() {
          throw new RpcException('invalid');
        }

        @MessagePattern('broken') @UseFilters(new Everything()) async broken() {
          throw new Error('broken');
        }

        @MessagePattern('secret') @UseGuards({ canActivate: () => false }) secret() {}

        @EventPattern('placed') placed(data) {
          events.push(data);
        }

        @EventPattern('placed') alsoPlaced({ id }) {
          events.push(id);
        }
      }

      const transport = await tcpTransport();
      await startServer(options, transport, { controllers: [Jobs] });
      const client = ClientProxyFactory.create(transport);
      cleanUp(() => client.close());
      const answers = await Promise.all(
        messages.map(({ kind, ...data }) =>
          lastValueFrom(client.send(kind, data).pipe(toArray())).catch((error) => error),
        ),
      );
      for (const { id, text } of messages) client.emit('placed', { id, text });
      await until(() => events.length === 2 * messages.length, 5000).catch(() => {});
      return { answers, events: inOrder(events) };
    },
    ({ answers, events }) => expect([answers.filter(Array.isArray).length, events.length]).toEqual([4, 20]),
  );
});

describe('gRPC', () => {
  const calls = traffic(['Unary', 'Download', 'Upload', 'Chat', 'RawUpload', 'RawChat']);
  compare(
    async ({ options, limited }) => {
      @Controller()
      @limited()
      class Shop {
        @GrpcMethod() unary(item) {
          return item;
        }

        @GrpcMethod() download(item) {
          return of(item, item);
        }

        @GrpcStreamMethod() upload(items) {
          return items.pipe(reduce((all: any, item: any) => ({ text: all.text + item.text })));
        }

        @GrpcStreamMethod() chat(items) {
          return items.pipe(map((item) => item));
        }

        @GrpcStreamCall() rawUpload(call, reply) {
          let text = '';
          call.on('data', (item) => (text += item.text)).on('end', () => reply(null, { text }));
        }

        @GrpcStreamCall() rawChat(call) {
          call.on('data', (item) => call.write(item)).on('end', () => call.end());
        }
      }

      const transport = await grpcTransport();
      await standalone(options, transport, { controllers: [Shop] });
      const call = grpcClient(transport);
      return Promise.all(calls.map(({ kind, text }) => call(kind, [`<${text}`, '>'])));
    },
    (answers) =>
      expect(answers.map(({ code, replies }) => [code, replies.length > 0])).toEqual(calls.map(() => [0, true])),
  );
});
