// Opens the sample's pages in Chromium, and reads them as a visitor does.
import assert from 'node:assert/strict';
import { RedisServer } from '../support/redis-server.mjs';
import { startSample } from '../support/sample.mjs';

export const LIMITS = ['token', 'leaky', 'window'];
const ADMIN = { username: 'ada', password: 'test-token' };

/**
 * Opens a page of a fresh sample. The test fails if the page throws, or loads anything from another host.
 * With `paused`, the page's time passes only in `page.clock.runFor`.
 */
export async function openSample(t, browser, { path = '/', width = 1120, store = 'memory', paused = false } = {}) {
  const redis = store === 'Redis' ? await RedisServer.start() : undefined;
  const { url, stop } = await startSample(redis?.url);
  const viewport = { width, height: 600 };
  const page = await browser.newPage({ viewport, deviceScaleFactor: 1.5, baseURL: url, httpCredentials: ADMIN });
  const problems = [];
  page.on('pageerror', (error) => problems.push(error));
  page.on('request', (request) => request.url().startsWith(url) || problems.push(request.url()));
  t.after(async () => {
    await page.close();
    await stop();
    await redis?.stop();
    assert.deepEqual(problems, []);
  });

  if (paused) {
    await page.clock.install({ time: 0 });
    await page.clock.pauseAt('2030-01-01');
  }
  await page.goto(path);
  return page;
}

export async function callDashboard(page, call, data) {
  const response = await page.request.post(`/admin/limits/${call}`, { data });
  assert(response.ok(), await response.text());
}

/** The bucket gets no room back during a test, so the counts are the same on any machine. */
export function stopRefill(page, name, capacity) {
  return callDashboard(page, 'override', { name, everyone: true, numbers: { capacity, rate: 1, per: '1d' } });
}

/** The statuses that each limit's route gives the page from now on. */
export function recordStatuses(page) {
  const statuses = { token: [], leaky: [], window: [] };
  page.on('response', (response) => statuses[new URL(response.url()).pathname.slice(1)]?.push(response.status()));
  return statuses;
}

export const runEnded = (page) => page.waitForSelector('#stop[aria-disabled=true]');
export const overflow = (page) => page.$eval('html', (html) => html.scrollWidth - html.clientWidth);

export async function screenshot(page, path) {
  // Or the buttons, which stay in sight, would be drawn over the cards.
  await page.evaluate('scrollTo(0, 0)');
  await page.screenshot({ path, fullPage: true });
}

/** What one card shows. Lines are measured against the axis, as a reader would measure them. */
export function readCard(page, limit) {
  return page.$eval(`#${limit}`, (card) => {
    const all = (selector) => [...card.querySelectorAll(selector)];
    const box = (element) => element.getBoundingClientRect();
    const middle = (element) => box(element).x + box(element).width / 2;
    const left = middle(all('.grid')[0]);
    const right = middle(all('.grid').at(-1));
    const axisMs = parseFloat(all('text').at(-1).textContent) * 1000;
    const lengthMs = (line) => Math.round((line.getTotalLength() / (right - left)) * (axisMs / 100)) * 100;
    return {
      sent: all('.sent').length,
      passed: all('.passed').length,
      refused: all('.refused').length,
      failed: all('.failed').length,
      stopped: all('.stopped').length,
      heldMs: all('.held').map(lengthMs),
      networkMs: all('.network').map(lengthMs),
      offAxis: all('path').filter((mark) => middle(mark) < left - 1 || middle(mark) > right + 1).length,
      labels: all('text').map((label) => box(label).toJSON()),
      summary: card.querySelector('output').value,
    };
  });
}
