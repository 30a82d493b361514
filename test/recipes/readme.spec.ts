// The examples of the README do what it says beside them.
import { exec } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { NestFactory } from '@nestjs/core';
import { ManualClock } from 'nestjs-buckets';
import { route } from '../support/app-parts.js';
import { cleanUp, inTurn, startApp } from '../support/harness.js';
import { bearer, strategies } from '../support/passport.js';
import { blocksOf, importRecipes } from '../support/recipes.js';

const readme = await importRecipes('../README.md');
const [wholeApp, behindProxy, inTests] = readme.options;
const { SearchController, OrdersController, LoginController } = readme;
const times = (count, value) => Array(count).fill(value);

const start = (options, ...controllers) =>
  startApp({ clock: new ManualClock(), ...options }, { controllers, providers: strategies });

test('the first command prints what its comment says', async () => {
  const app = await NestFactory.create(readme.AppModule, { logger: false });
  cleanUp(() => app.close());
  await app.listen(0, '127.0.0.1');
  const line = blocksOf('../README.md', 'sh').find((block) => block.startsWith('curl'))!;
  const [command, comment] = line.replace('http://localhost:3000', await app.getUrl()).split('#');

  const { stdout } = await promisify(exec)(command, { env: { ...process.env, no_proxy: '*' } });
  expect(stdout.trim()).toBe(comment.trim());
});

test('the limit for the whole app counts all routes together', async () => {
  const { statuses } = await start(wholeApp, SearchController, ...route().controllers);
  expect(await statuses(2, '/search')).toEqual([200, 200]);
  expect(await statuses(99, '/')).toEqual([...times(98, 200), 429]);
});

test('users at one address have a count each', async () => {
  const { statuses } = await start({}, OrdersController);
  expect(await statuses(61, '/orders', bearer('ann'))).toEqual([...times(60, 200), 429]);
  expect(await statuses(1, '/orders', bearer('bob'))).toEqual([200]);
});

test('an address gets five wrong passwords, and right ones are free', async () => {
  const { request } = await start({}, LoginController);
  async function login(password) {
    const init = { method: 'POST', body: JSON.stringify({ username: 'ann', password }) };
    const response = await request('/login', { 'content-type': 'application/json' }, init);
    return response.status;
  }
  expect(await inTurn(10, () => login('right'))).toEqual(times(10, 201));
  expect(await inTurn(6, () => login('wrong'))).toEqual([...times(5, 401), 429]);
});

test('behind a proxy, clients have a count each', async () => {
  const { statuses } = await start(behindProxy, SearchController);
  expect(await statuses(4, '/search', { 'x-forwarded-for': '203.0.113.1' })).toEqual([200, 200, 200, 429]);
  expect(await statuses(1, '/search', { 'x-forwarded-for': '203.0.113.2' })).toEqual([200]);
});

test('tests meet no limit', async () => {
  const { statuses } = await start(inTests, SearchController);
  expect(await statuses(4, '/search')).toEqual(times(4, 200));
});
