import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { connect as connectHttp2 } from 'node:http2';
import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { describe, expect } from '@jest/globals';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { atOnce, cleanUp, compile, settled } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { appHeaders, compare, traffic } from './compare.js';
import { httpApp, REQUESTS } from './http-app.js';

async function start({ options, limited }, platform, http2 = false) {
  const parts = httpApp(limited, platform);
  const module = await compile(options, parts);
  const app: any =
    platform === 'express'
      ? module.createNestApplication()
      : module.createNestApplication(new FastifyAdapter(http2 ? { http2 } : {}));
  let closing;
  const close = () => (closing ??= app.close());
  cleanUp(close);
  parts.configure(app);
  await app.listen(0, '127.0.0.1');
  return { ...parts, close, url: new URL(await app.getUrl()) };
}

async function answerOf(status, headers, stream) {
  const body = await buffer(stream);
  const text = String(headers['content-encoding'] === 'gzip' ? gunzipSync(body) : body);
  return { status, headers: appHeaders(headers), text };
}

async function sendHttp1(url, id, { path, method, headers, body }: any) {
  const request = httpRequest(`${url}${path}${path.includes('?') ? '&' : '?'}id=${id}`, {
    method,
    headers,
    agent: false,
  });
  const [response] = await once(request.end(body), 'response');
  return answerOf(response.statusCode, response.headers, response);
}

async function sendHttp2(session, id, { path, method = 'GET', headers, body }: any) {
  const stream = session.request({ ':path': `/${path}?id=${id}`, ':method': method, ...headers });
  const [answered] = await once(stream.end(body), 'response');
  return answerOf(answered[':status'], answered, stream);
}

/** As a webhook or a beacon does: it writes the whole request, and closes the connection. */
async function sendAndHangUp(url, id, { path, method = 'GET', headers = {}, body = '' }: any) {
  const lines = Object.entries({ host: 'shop', ...headers, 'content-length': Buffer.byteLength(body) });
  const head = lines.map(([name, value]) => `${name}: ${value}\r\n`).join('');
  const socket = connect(url.port, url.hostname).on('error', () => {});
  socket.end(`${method} /${path}?id=${id} HTTP/1.1\r\n${head}\r\n${body}`);
  await once(socket.resume(), 'close');
}

const requestsOf = (kinds) => traffic<string>(kinds).map(({ kind, id, text }) => ({ id, ...REQUESTS[kind](text) }));
const ALL = requestsOf(Object.keys(REQUESTS));
const statusesOf = ({ answers }) => [...new Set(answers.map(({ status }) => status))].sort();

describe.each(['express', 'fastify'])('on %s', (platform) => {
  describe('requests of every kind, at once', () => {
    compare(
      async (variant) => {
        const { url, seen } = await start(variant, platform);
        const answers = await Promise.all(ALL.map((request) => sendHttp1(url, request.id, request)));
        return { answers, seen };
      },
      (expected) => expect(statusesOf(expected)).toEqual([200, 201, 202, 204, 302, 400, 401, 404, 500]),
    );
  });

  describe('clients that hang up', () => {
    const requests = requestsOf(['value', 'echo', 'login', 'member', 'rawBody', 'upload', 'invalid']);
    compare(
      async (variant) => {
        const { url, seen } = await start(variant, platform);
        await Promise.all(requests.map((request) => sendAndHangUp(url, request.id, request)));
        await until(() => Object.keys(seen).length === requests.length, 5000).catch(() => {});
        return seen;
      },
      (expected) => expect(Object.values(expected).map(({ ip }: any) => ip)).toEqual(requests.map(() => '127.0.0.1')),
    );
  });

  describe('a shutdown under load', () => {
    compare(
      async (variant) => {
        const { url, close, inGuard, inHandler } = await start(variant, platform);
        const answers = atOnce(20, (id) => sendHttp1(url, id, { path: id % 2 ? 'busy?early=1' : 'busy' }));
        await Promise.all([inGuard.reached(10), inHandler.reached(10)]);
        // Half of the requests are ending, and the other half are in our last check.
        inHandler.open();
        inGuard.open();
        await settled();
        await close();
        // At a shutdown we ask clients to close their connection, and these clients do so anyway.
        return (await answers).map(({ status, text }) => `${status} ${text}`);
      },
      (expected) => expect(expected).toEqual(Array.from({ length: 20 }, (_, id) => `200 done ${id}`)),
    );
  });
});

describe('on HTTP/2, requests of every kind, at once', () => {
  compare(
    async (variant) => {
      const { url, seen } = await start(variant, 'fastify', true);
      const session = connectHttp2(url);
      cleanUp(() => session.destroy());
      return { answers: await Promise.all(ALL.map((request) => sendHttp2(session, request.id, request))), seen };
    },
    (expected) => expect(statusesOf(expected)).toEqual(expect.arrayContaining([200, 201, 202, 302, 401, 500])),
  );
});
