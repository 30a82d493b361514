// The app of docs/tutorial.md, behind a real nginx with the configuration that the page shows.
import { exec } from 'node:child_process';
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, jest, test } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { ipKey, RateLimitService } from 'nestjs-buckets';
import { atOnce, cleanUp, inTurn, ourLogs, stall } from '../support/harness.js';
import { freePort } from '../support/net.mjs';
import { startNginx } from '../support/nginx.mjs';
import { blocksOf, importRecipes } from '../support/recipes.js';
import { RedisServer } from '../support/redis-server.mjs';

const [appPort, port] = await Promise.all([freePort(), freePort()]);
const shown = (language) =>
  blocksOf('tutorial.md', language)[0].replace(':3000', `:${appPort}`).replace(':8080', `:${port}`);
let redis, stopNginx, tutorial, app, limiter;

beforeAll(async () => {
  Logger.overrideLogger(false);
  redis = await RedisServer.start();
  stopNginx = await startNginx(shown('nginx'), port);
  Object.assign(process.env, { REDIS_URL: redis.url, PORT: appPort });
  tutorial = await importRecipes('tutorial.md');
  app = await tutorial.started;
  limiter = app.get(RateLimitService);
});

afterAll(async () => {
  await stopNginx?.();
  await app?.close();
  await redis?.stop();
});

/** Each `from` is a loopback address of its own, so nginx sees different clients. */
async function send(path, { from = 2, token = '', headers = {}, body = undefined as any } = {}) {
  const outgoing = request(`http://127.0.0.1:${port}${path}`, {
    method: body ? 'POST' : 'GET',
    localAddress: `127.0.0.${from}`,
    agent: false,
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json', ...headers },
  });
  const [response] = await once(outgoing.end(JSON.stringify(body)), 'response');
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

const login = (name, password, more = {}) => send('/login', { body: { name, password }, ...more });
const tokenOf = async (name, password) => JSON.parse((await login(name, password)).text).token;
const usageOf = async (token) => JSON.parse((await send('/usage', { token })).text);
const tally = (responses) =>
  responses.reduce((counts, { status }) => ({ ...counts, [status]: (counts[status] ?? 0) + 1 }), {});
const forgetUseAfterwards = () => cleanUp(() => redis.admin.flushall());

test('the commands under "Try it" print what the page says', async () => {
  forgetUseAfterwards();
  const { stdout } = await promisify(exec)(shown('sh'), { env: { ...process.env, no_proxy: '*' } });
  const withoutDays = (output) => output.trim().replace(/\d+}$/, '');
  expect(withoutDays(stdout)).toBe(withoutDays(shown('text')));
  const { resetAfterMs } = await limiter.peek('month', 'acme');
  expect(new Date(Date.now() + resetAfterMs + 1000).toISOString()).toMatch(/-15T00:00/);
  expect(stdout).toContain(`:${Math.ceil(resetAfterMs / 86_400_000)}}`);
});

test('the app-wide limit counts each client, whatever address it claims, and leaves the health check out', async () => {
  const { headers } = await send('/usage', { from: 3, headers: { 'x-forwarded-for': '203.0.113.9' } });
  expect([headers['ratelimit-policy'], headers.ratelimit]).toEqual(['"app";q=200;w=2', '"app";r=199;t=1']);
  await limiter.block('app', ipKey('127.0.0.3'), '1h');
  const statuses = await Promise.all([
    send('/usage', { from: 3, headers: { 'x-forwarded-for': '203.0.113.10' } }),
    send('/usage', { from: 4, headers: { 'x-forwarded-for': '127.0.0.3' } }),
    send('/health', { from: 3 }),
  ]);
  expect(statuses.map(({ status }) => status)).toEqual([429, 401, 200]);
  expect(ourLogs()).toEqual([]);
});

test('wrong passwords are limited by account and by address, and right ones are free', async () => {
  forgetUseAfterwards();
  expect(tally(await inTurn(25, () => login('ann', 'apple')))).toEqual({ 201: 25 });
  expect(tally(await inTurn(7, (i) => login('bob', 'guess', { from: 10 + i })))).toEqual({ 401: 5, 429: 2 });
  const forged = (i) => ({ from: 5, headers: { 'x-forwarded-for': `203.0.113.${i}` } });
  expect(tally(await inTurn(22, (i) => login(`user${i}`, 'guess', forged(i))))).toEqual({ 401: 20, 429: 2 });
  expect((await login('ann', 'apple')).status).toBe(201);
});

test('the users of an organisation share its plan, and nobody else can use it up', async () => {
  forgetUseAfterwards();
  const tokens = [await tokenOf('ann', 'apple'), await tokenOf('bob', 'berry'), await tokenOf('eve', 'elder')];
  expect(tally(await atOnce(30, () => send('/reports', { token: 'wrong' })))).toEqual({ 401: 30 });
  expect(tally(await atOnce(14, (i) => send('/reports', { token: tokens[i % 2] })))).toEqual({ 200: 10, 429: 4 });
  expect(tally(await atOnce(14, () => send('/reports', { token: tokens[2] })))).toEqual({ 200: 14 });
  expect(await Promise.all(tokens.map(usageOf))).toMatchObject([
    { used: 10, capacity: 1000 },
    { used: 10, capacity: 1000 },
    { used: 14, capacity: 100_000 },
  ]);
});

test('under overload, free calls are shed and not charged, and paid ones are served', async () => {
  forgetUseAfterwards();
  const [ann, eve] = [await tokenOf('ann', 'apple'), await tokenOf('eve', 'elder')];
  await limiter.override('minute', { capacity: 1000 });
  cleanUp(() => limiter.clearOverride('minute'));
  // The work takes 7.5 s, which is far longer than the 2.5 s in which a burst may drain.
  const slow = jest.spyOn(app.get(tutorial.Database), 'reports').mockImplementation(async () => [stall(50)]);
  cleanUp(() => slow.mockRestore());
  const responses = await atOnce(150, (i) => send('/reports', { from: 20 + (i % 10), token: i % 15 ? ann : eve }));
  const [paid, free] = [responses.filter((_, i) => i % 15 === 0), responses.filter((_, i) => i % 15)].map(tally);
  expect([paid, Object.keys(free)]).toEqual([{ 200: 10 }, ['200', '503']]);
  expect((await limiter.peek('month', 'acme')).used).toBe(free[200]);
});

test('without Redis, the app still answers and limits', async () => {
  const token = await tokenOf('ann', 'apple');
  expect(tally(await inTurn(4, () => send('/reports', { token })))).toEqual({ 200: 4 });
  await redis.kill();
  expect(tally(await inTurn(12, () => send('/reports', { token })))).toEqual({ 200: 6, 429: 6 });
});
