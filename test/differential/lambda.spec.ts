import { describe, expect } from '@jest/globals';
import serverlessExpress from '@codegenie/serverless-express';
import awsLambdaFastify from '@fastify/aws-lambda';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import serverlessHttp from 'serverless-http';
import { cleanUp, compile, inTurn } from '../support/harness.js';
import { appHeaders, compare, traffic } from './compare.js';
import { httpApp, REQUESTS } from './http-app.js';

/** As API Gateway's HTTP API sends it. */
function eventOf(id, { path, method = 'GET', headers = {}, body }) {
  return {
    version: '2.0',
    rawPath: `/${path}`,
    rawQueryString: `id=${id}`,
    queryStringParameters: { id: String(id) },
    headers: { host: 'shop.example', ...headers },
    requestContext: { http: { method, path: `/${path}`, sourceIp: '198.51.100.7' }, stage: '$default' },
    body,
    isBase64Encoded: false,
  };
}

// A function answers in one piece, so it has no use for a stream of events.
const KINDS = Object.keys(REQUESTS).filter((kind) => kind !== 'events');

describe.each([
  [
    '@codegenie/serverless-express',
    'express',
    (app) => (serverlessExpress as any)({ app, log: { debug() {}, error() {} } }),
  ],
  ['serverless-http', 'express', (app) => serverlessHttp(app)],
  ['@fastify/aws-lambda', 'fastify', (app) => awsLambdaFastify(app)],
])('under %s', (_, platform, adapt) => {
  const requests = traffic(KINDS);
  compare(
    async ({ options, limited }) => {
      const parts = httpApp(limited, platform);
      const module = await compile(options, parts);
      const app =
        platform === 'express' ? module.createNestApplication() : module.createNestApplication(new FastifyAdapter());
      cleanUp(() => app.close());
      parts.configure(app);
      await app.init();
      const handler = adapt(app.getHttpAdapter().getInstance());
      const answers = await inTurn(requests.length, async (i) => {
        const { kind, id, text } = requests[i];
        const answer = await handler(eventOf(id, REQUESTS[kind](text)), {});
        return { ...answer, headers: appHeaders(answer.headers) };
      });
      return { answers, seen: parts.seen };
    },
    ({ answers }) => {
      const statuses = answers.map(({ statusCode }) => statusCode);
      expect(statuses).toEqual(expect.arrayContaining([200, 201, 202, 302, 401, 500]));
    },
  );
});
