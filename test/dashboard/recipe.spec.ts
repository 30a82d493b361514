import { expect, test } from '@jest/globals';
import { logs, startApp } from '../support/harness.js';
import { importRecipes } from '../support/recipes.js';

test("the manual's dashboard lets in only support, and logs who made each change", async () => {
  const { AppModule } = await importRecipes('support.md');
  const configure = (app) =>
    app.use((req, _, next) => {
      req.user = { id: 'ada', role: req.headers.role };
      next();
    });
  const { request, limiter } = await startApp({ module: AppModule }, { configure });
  await limiter.consume('calls', 'acme', 900);
  await limiter.block('calls', 'acme', '1h');
  const init = { method: 'POST', body: JSON.stringify({ name: 'calls', key: 'acme' }) };
  const unblockAs = (role) => request('/admin/limits/unblock', { role, 'content-type': 'application/json' }, init);

  expect([(await unblockAs('customer')).status, (await unblockAs('support')).status]).toEqual([403, 200]);
  expect(await limiter.peek('calls', 'acme')).toMatchObject({ allowed: true, used: 900 });
  expect(logs.filter(({ context }) => context === 'Audit').map(({ text }) => JSON.parse(text))).toEqual([
    { by: 'ada', action: 'unblock', name: 'calls', key: 'acme' },
  ]);
});
