import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { atOnce, cleanUp, inTurn, ownRedis, sharedRedis, timed } from '../support/harness.js';
import { until } from '../support/net.mjs';
import { startSample } from '../support/sample.mjs';

const redis = sharedRedis();

describe.each(['memory', 'Redis'])('on %s', (store) => {
  let sample;
  beforeAll(async () => {
    sample = await startSample(store === 'Redis' ? redis.server.url : '');
  });
  afterAll(() => sample.stop());

  const get = (path, url = sample.url) => fetch(url + path);
  const post = (path, body, url = sample.url) =>
    fetch(url + path, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(body),
    });
  const passed = (responses) => responses.filter(({ ok }) => ok).length;
  const metrics = async () => (await get('/metrics')).text();

  /** The URL of a new sample, for a test that needs unused buckets. */
  async function freshSample() {
    const { url, stop } = await startSample(store === 'Redis' ? (await ownRedis()).url : '');
    cleanUp(stop);
    return url;
  }

  const admin = async (call, body, password = 'test-token') => {
    const headers = { authorization: `Basic ${btoa(`ada:${password}`)}`, 'content-type': 'application/json' };
    const init = { method: 'POST', headers, body: JSON.stringify(body) };
    const response = await fetch(`${sample.url}/admin/limits/${call}`, init);
    return { status: response.status, body: (await response.json()) as any };
  };

  test('/token bursts 10', async () => {
    const url = await freshSample();
    expect(passed(await atOnce(12, () => get('/token', url)))).toBe(10);
  });

  test('/leaky lets 5 out, 500 ms apart', async () => {
    const { result, ms } = await timed(() => atOnce(7, () => get('/leaky')));
    expect([passed(result), ms >= 1995]).toEqual([5, true]);
  });

  test('/token and /leaky report the hold and the level, also in a refusal', async () => {
    const url = await freshSample();
    expect(await (await get('/token', url)).json()).toEqual({ name: 'token', delayMs: 0, remaining: 9, capacity: 10 });

    const responses = await atOnce(6, () => get('/leaky', url));
    const reports: any[] = await Promise.all(responses.map((response) => response.json()));
    const holds = reports.filter((_, i) => responses[i].ok).map(({ delayMs }) => Math.ceil(delayMs / 500));
    expect(holds.sort()).toEqual([0, 1, 2, 3, 4]);

    const refused = responses.findIndex(({ ok }) => !ok);
    expect(responses[refused].headers.get('retry-after')).toBe('1');
    expect(reports[refused]).toMatchObject({ statusCode: 429, retryAfter: 1, delayMs: 0, remaining: 0 });
  });

  test('/login counts failures alone, by account and by address', async () => {
    const login = async (account, password) => (await post('/login', { account, password })).status;
    expect(new Set(await inTurn(8, () => login('ada', 'open sesame')))).toEqual(new Set([200]));
    expect(await inTurn(6, (i) => login(i % 2 ? 'ada' : ' Ada', 'guess'))).toEqual([401, 401, 401, 401, 401, 429]);
    expect(await inTurn(16, (i) => login(`user ${i}`, 'guess'))).toEqual([...Array(15).fill(401), 429]);
  });

  test('/chat settles for the words used', async () => {
    expect(await (await post('/chat', { prompt: 'one two three' })).json()).toEqual({
      answer: 'three two one',
      remaining: 997,
    });
  });

  test('/sms paces the provider, and limits each phone', async () => {
    const { result, ms } = await timed(() => atOnce(4, () => post('/sms', { phone: '+15550100' })));
    expect([result.map(({ status }) => status).sort(), ms >= 395]).toEqual([[201, 201, 201, 429], true]);
  });

  test('/sms counts all spellings of a number as one phone', async () => {
    const phones = ['+15550142', '+1 555 0142', '+1 (555) 01-42', ' +1.555.0142 ', '+1 555 0143'];
    const statuses = await inTurn(phones.length, async (i) => (await post('/sms', { phone: phones[i] })).status);
    expect(statuses).toEqual([201, 201, 201, 429, 201]);
  });

  test('a bad body gets a 400 that names the field, and uses none of the word quota', async () => {
    const url = await freshSample();
    const cases: [string, unknown, string][] = [
      ['/login', { account: 'ada' }, 'password'],
      ['/login', { account: ' ', password: 'open sesame' }, 'account'],
      ['/login', { account: { name: 'ada' }, password: 'open sesame' }, 'account'],
      ['/chat', undefined, 'prompt'],
      ['/chat', { prompt: 42 }, 'prompt'],
      ['/chat', { prompt: 'a'.repeat(2001) }, 'prompt'],
      ['/sms', {}, 'phone'],
      ['/sms', { phone: '555 0100' }, 'phone'],
      ['/sms', { phone: ['+15550100'] }, 'phone'],
    ];
    for (const [path, body, field] of cases) {
      const answer = await (await post(path, body, url)).json();
      expect(answer).toMatchObject({ statusCode: 400, message: [expect.stringMatching(`^${field} must`)] });
    }
    expect(await (await post('/chat', { prompt: 'one' }, url)).json()).toMatchObject({ remaining: 999 });
  });

  test("/chat's header agrees with its body", async () => {
    const response = await post('/chat', { prompt: 'one two three' }, await freshSample());
    expect(response.headers.get('ratelimit')).toContain('"words";r=997;');
  });

  test('two exports run at a time, and the usage route shows what they cost of the monthly quota', async () => {
    const exports = await atOnce(3, () => post('/reports/export', {}));
    await get('/reports');
    expect([passed(exports), await (await get('/reports/usage')).json()]).toMatchObject([
      2,
      { used: 21, remaining: 79 },
    ]);
  });

  test('the dashboard asks a browser for the password, and lists customers by name', async () => {
    const response = await get('/admin/limits');
    expect([response.status, response.headers.get('www-authenticate')]).toEqual([401, expect.stringMatching(/^Basic/)]);
    expect((await admin('overview', {}, 'guess')).status).toBe(401);

    await fetch(`${sample.url}/reports`, { headers: { 'x-customer': 'acme' } });
    const { ranking } = await until(async () => {
      const { result } = (await admin('callers', { name: 'reports' })).body;
      return result.ranking && result;
    });
    expect(ranking.busiest.items).toContainEqual(expect.objectContaining({ key: 'acme', used: 1 }));
  });

  test('an admin resets a phone', async () => {
    const send = async () => (await post('/sms', { phone: '+1 555 0177' })).status;
    expect(await inTurn(4, send)).toEqual([201, 201, 201, 429]);
    await admin('reset', { name: 'sms-phone', key: '+15550177' });
    expect(await send()).toBe(201);
  });

  test('Swagger has our version, and says which responses count', async () => {
    const { info, paths }: any = await (await get('/docs-json')).json();
    expect(info.version).toBe(JSON.parse(readFileSync('package.json', 'utf8')).version);
    expect(paths['/login'].post.description).toContain('Only responses with status 401 count.');
    expect(paths['/chat'].post.description).toMatch(/estimate.*Only successful requests count/s);
  });

  test("Swagger's example for each POST route is accepted", async () => {
    const url = await freshSample();
    const { paths, components }: any = await (await get('/docs-json', url)).json();
    const sendExample = async (path) => {
      const name = paths[path].post.requestBody.content['application/json'].schema.$ref.split('/').at(-1);
      const fields = Object.entries<any>(components.schemas[name].properties);
      return (await post(path, Object.fromEntries(fields.map(([field, { example }]) => [field, example])), url)).status;
    };
    expect(await Promise.all(['/login', '/chat', '/sms'].map(sendExample))).toEqual([200, 201, 201]);
  });

  test('Swagger has the 429 on limited operations', async () => {
    const { paths }: any = await (await get('/docs-json')).json();
    expect([Object.keys(paths['/token'].get.responses), Object.keys(paths['/metrics'].get.responses)]).toEqual([
      ['200', '429'],
      ['200'],
    ]);
  });

  test("metrics count decisions, and hold no caller's key", async () => {
    await inTurn(4, () => post('/sms', { phone: '+15550199' }));
    await get('/token');
    const text = await metrics();
    expect(text).toContain('rate_limit_decisions_total{limit="token",outcome="allowed",dry_run="false"} 1');
    expect(text).toMatch(/limit="sms-phone",outcome="exhausted",dry_run="false"} [1-9]/);
    expect(text).not.toMatch(/5550199|127\.0\.0\.1/);
  });
});

test('health and metrics tell of an outage, and the app stays in service', async () => {
  const server = await ownRedis();
  const { url, stop } = await startSample(server.url);
  cleanUp(stop);
  const get = (path) => fetch(url + path);
  const metrics = async () => (await get('/metrics')).text();
  const health = async () => {
    const response = await get('/health');
    return `${response.status} ${((await response.json()) as any).details.rateLimit.status}`;
  };
  expect(await health()).toBe('200 up');
  server.freeze();
  expect([(await get('/token')).status, await health()]).toEqual([200, '200 degraded']);
  expect(await metrics()).toMatch(/rate_limit_outages_total 1\n.*rate_limit_degraded 1/s);
  server.thaw();
  await until(async () => (await health()) === '200 up');
  expect(await metrics()).toContain('rate_limit_degraded 0');
});
