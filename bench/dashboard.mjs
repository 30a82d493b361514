// Times the dashboard in Chromium, with 100,000 callers of one limit on Redis.
import { launchChromium } from '../test/browser/chromium.mjs';
import { startApp } from '../test/browser/dashboard-app.mjs';
import { RedisServer } from '../test/support/redis-server.mjs';

const CALLERS = 100_000;
const BATCH = 500;

const redis = await RedisServer.start();
const { url, limiter, stop } = await startApp({ redis: redis.url });
const browser = await launchChromium();

async function timed(work) {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

/** It looks at each frame. A locator's own waiting is too coarse to time with. */
function waitForText(page, selector, text) {
  const isShown = (wanted) => globalThis.document.querySelector(wanted.selector)?.textContent.includes(wanted.text);
  return page.waitForFunction(isShown, { selector, text });
}

async function search(page, key) {
  await page.fill('#search-text', key);
  return timed(async () => {
    await page.keyboard.press('Enter');
    await waitForText(page, '.sentence', key);
  });
}

function summary(times) {
  const sorted = times.toSorted((a, b) => a - b);
  return `median ${sorted[Math.floor(sorted.length / 2)]} ms, longest ${sorted.at(-1)} ms, of ${sorted.length}`;
}

try {
  for (let first = 0; first < CALLERS; first += BATCH) {
    const numbers = Array.from({ length: BATCH }, (_, i) => first + i);
    await Promise.all(numbers.map((i) => limiter.consume('reports', `customer-${i}`, 1 + (i % 900))));
  }
  // The page opens on the limit that refuses most.
  await limiter.consume('reports', 'customer-0', 1000);

  const page = await browser.newPage();
  const firstMs = await timed(async () => {
    await page.goto(`${url}/admin/limits`);
    await waitForText(page, '#limit-head h3', 'reports');
  });
  const duringScan = [];
  const listsMs = await timed(async () => {
    while ((await page.locator('.rankings').count()) === 0) {
      duringScan.push(await search(page, `customer-${duringScan.length + 1}`));
    }
  });
  const atRest = [];
  for (let i = 0; i < 30; i++) atRest.push(await search(page, `customer-${50_000 + i}`));

  console.log(`The page with its plot: ${firstMs} ms`);
  console.log(`${await page.locator('.rankings h4').first().innerText()}: ${listsMs} ms later`);
  console.log(`A search until then: ${summary(duringScan)}`);
  console.log(`A search afterwards: ${summary(atRest)}`);
} finally {
  await browser.close();
  await stop();
  await redis.stop();
}
