// Drives the sample's /docs in Chromium. Screenshots go to .cache/.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { launchChromium } from './chromium.mjs';
import { openSample, overflow, screenshot, stopRefill } from './demo-page.mjs';

const browser = await launchChromium();
after(() => browser.close());

async function execute(page, operation) {
  const isCall = (response) => response.request().resourceType() === 'fetch';
  const [response] = await Promise.all([page.waitForResponse(isCall), operation.locator('.execute').click()]);
  await operation.locator('.live-responses-table').waitFor();
  return response.status();
}

for (const [store, width] of [
  ['Redis', 1120],
  ['memory', 320],
]) {
  test(`on ${store}, at ${width} px, every example works as it is filled in, and the page never scrolls sideways`, async (t) => {
    const page = await openSample(t, browser, { path: '/docs', store, width });
    await stopRefill(page, 'token', 10);
    await page.locator('.opblock').first().waitFor();
    assert.equal(await page.locator('meta[name=viewport]').count(), 1);
    assert.equal(await overflow(page), 0);
    await screenshot(page, `.cache/docs-${width}.png`);

    const operations = await page.locator('.opblock').all();
    assert.equal(operations.length, 12);
    for (const operation of operations) {
      const id = await operation.getAttribute('id');
      assert.notEqual(await operation.locator('.opblock-summary-description').innerText(), '');
      await operation.locator('.opblock-summary-control').click();
      await operation.locator('.try-out__btn').click();
      const status = await execute(page, operation);
      assert(status < 300, `${id} gave ${status}`);
      assert.equal(await overflow(page), 0, id);
    }

    const [token] = operations;
    assert.deepEqual([await execute(page, token), await execute(page, token)], [200, 429]);
    await token.screenshot({ path: `.cache/docs-token-${width}.png` });
    for (const narrower of [320, 480, 700, 800]) {
      await page.setViewportSize({ width: narrower, height: 600 });
      assert.equal(await overflow(page), 0, `At ${narrower} px`);
    }

    const login = page.locator('.opblock', { hasText: '/login' });
    assert.match(await login.locator('.response[data-code="401"]').innerText(), /wrong/);
    assert.equal(await login.locator('.response[data-code="200"]').count(), 1);
  });
}
