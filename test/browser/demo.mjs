// Drives the sample's page in Chromium. Screenshots go to .cache/.
// No test depends on speed: each stops a bucket's refill, stops the page's clock, or compares with the server's answers.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { until } from '../support/net.mjs';
import { launchChromium, picturePath } from './chromium.mjs';
import {
  callDashboard,
  LIMITS,
  openSample,
  overflow,
  readCard,
  recordStatuses,
  runEnded,
  screenshot,
  stopRefill,
} from './demo-page.mjs';

const browser = await launchChromium();
after(() => browser.close());

const AT_ONCE = 14;
const IN_A_BURST = 19;
const BURST_MS = 5500;
const FRAME_MS = 20;
const PATIENCE_MS = 30_000;

const open = (t, options) => openSample(t, browser, options);
const focused = (page) => page.locator(':focus').getAttribute('id');
const roomIs = (page, limit, text) => page.locator(`#${limit} label`).getByText(`Room now: ${text}`).waitFor();
const countOf = (statuses, status) => statuses.filter((each) => each === status).length;

/** Presses a button, and waits until the run has sent its first request. */
async function press(page, id) {
  await Promise.all([page.waitForRequest(/window\?row=0$/), page.click(`#${id}`)]);
}

/** For a paused page. */
async function runBurst(page) {
  await press(page, 'burst');
  await page.clock.runFor(BURST_MS);
  await runEnded(page);
}

for (const store of ['Redis', 'memory']) {
  test(`on ${store}, the cards show what the server answered, and the dashboard shows the same`, async (t) => {
    const page = await open(t, { store });
    const statuses = recordStatuses(page);
    await press(page, 'burst');
    await runEnded(page);
    await screenshot(page, picturePath('demo.png'));

    for (const [limit, capacity] of Object.entries({ token: 10, leaky: 5, window: 10 })) {
      const { passed, refused, summary } = await readCard(page, limit);
      assert.deepEqual([passed, refused], [countOf(statuses[limit], 200), countOf(statuses[limit], 429)]);
      assert.equal(passed + refused, IN_A_BURST);
      assert(
        summary.startsWith(
          `${passed} let through, ${refused} refused\nIt began with room for ${capacity} of ${capacity}.`,
        ),
        summary,
      );
      assert.equal(summary.includes(`\n${passed - capacity} more passed`), passed > capacity, summary);
    }

    await page.getByRole('link', { name: 'dashboard' }).click();
    await page.locator('#limit-list button', { hasText: 'token' }).click();
    const counts = `${countOf(statuses.token, 200)} allowed, ${countOf(statuses.token, 429)} refused`;
    await page.locator(`#plot[aria-label*="${counts}"]`).waitFor();
    await screenshot(page, '.cache/demo-dashboard.png');
  });
}

test('a second burst starts at once, and the page says with how much room', async (t) => {
  const page = await open(t, { paused: true });
  await stopRefill(page, 'token', 20);
  const statuses = recordStatuses(page);
  await press(page, 'burst');
  await until(() => statuses.token.length === AT_ONCE, PATIENCE_MS);

  // The page's clock stands, so the first run still has requests to send.
  await runBurst(page);
  assert.equal(statuses.token.length, AT_ONCE + IN_A_BURST);
  assert.equal(
    (await readCard(page, 'token')).summary,
    '6 let through, 13 refused\nIt began with room for 6 of 20.\n13 found no room in this limit.',
  );
});

test('room that comes back during a run is not counted as room that it began with', async (t) => {
  const page = await open(t, { paused: true });
  await stopRefill(page, 'token', 10);
  await page.request.get('/token?cost=7');
  const statuses = recordStatuses(page);
  await press(page, 'burst');
  await until(() => statuses.token.length === AT_ONCE, PATIENCE_MS);

  await callDashboard(page, 'reset', { name: 'token', key: '127.0.0.1' });
  await page.clock.runFor(BURST_MS);
  await runEnded(page);
  assert.equal(
    (await readCard(page, 'token')).summary,
    '8 let through, 11 refused\nIt began with room for 3 of 10.\n5 more passed as room came back.\n11 found no room in this limit.',
  );
});

test('the page names the app-wide limit when that refuses, and a block when that does', async (t) => {
  const page = await open(t, { paused: true });
  await stopRefill(page, 'app', 1);
  await page.request.get('/reports');
  await callDashboard(page, 'block', { name: 'window', key: '127.0.0.1', for: '7d' });
  await runBurst(page);
  assert.equal(
    (await readCard(page, 'token')).summary,
    '0 let through, 19 refused\nIt began with room for 10 of 10.\n19 found no room in the app-wide limit “app”.',
  );
  assert.match((await readCard(page, 'window')).summary, /room for 0 of 10\.\n19 met a block in this limit\.$/);
  await screenshot(page, '.cache/app-wide.png');
});

test('the room is what the server says: after other requests, a reload and an override', async (t) => {
  const page = await open(t);
  await stopRefill(page, 'token', 12);
  await roomIs(page, 'token', '12 of 12');
  await page.request.get('/token?cost=7');
  await roomIs(page, 'token', '5 of 12');
  await page.reload();
  await roomIs(page, 'token', '5 of 12');
  await stopRefill(page, 'token', 'Infinity');
  await roomIs(page, 'token', 'no limit');
  await page.route(/room/, (route) => route.abort());
  await roomIs(page, 'token', 'unknown');
});

test('a stream can be stopped from the keyboard, and the focus stays where it was', async (t) => {
  const page = await open(t, { paused: true });
  const unanswered = [];
  await page.route(/leaky\?/, (route) => unanswered.push(route));
  await page.focus('#steady');
  await page.keyboard.press('Enter');
  await until(() => unanswered.length === 1, PATIENCE_MS);
  await page.clock.runFor(1100);
  assert.equal(await focused(page), 'steady');

  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  await runEnded(page);
  await page.clock.runFor(BURST_MS);
  assert.match((await readCard(page, 'leaky')).summary, /^0 let through, 0 refused, 7 stopped\n/);
  assert.equal((await readCard(page, 'token')).sent, 7);
  assert.equal(await focused(page), 'stop');
});

test('after a run, everything can be read at any width from 320 px', async (t) => {
  const page = await open(t, { paused: true, width: 320 });
  await stopRefill(page, 'app', 25);
  await runBurst(page);
  const plot = await page.locator('#token > svg').boundingBox();
  assert(plot.y >= 0 && plot.y + plot.height <= 600, 'The first plot is not in sight');

  for (const width of [320, 480, 640, 800, 940, 1060, 1400]) {
    await page.setViewportSize({ width, height: 600 });
    assert.equal(await overflow(page), 0, `At ${width} px`);
    const isUnreadable = (text) =>
      !text.checkVisibility() || text.scrollHeight > text.clientHeight + 1 || text.scrollWidth > text.clientWidth;
    for (const text of await page.locator('section > :is(h2, code, p, label, output)').all()) {
      assert(!(await text.evaluate(isUnreadable)), `At ${width} px: ${await text.textContent()}`);
    }
    const { labels } = await readCard(page, LIMITS[0]);
    assert(labels.every((label, i) => label.height >= 12 && (i === 0 || label.left > labels[i - 1].right)));
    await screenshot(page, `.cache/demo-${width}.png`);
  }
});

test('on a slow network, the axis grows to fit, and only what the server held is drawn as held', async (t) => {
  const page = await open(t, { paused: true });
  const unanswered = [];
  await page.route(/(token|leaky|window)\?/, (route) => unanswered.push(route));
  await press(page, 'burst');
  await page.clock.runFor(9000);
  await until(() => unanswered.length === LIMITS.length * IN_A_BURST, PATIENCE_MS);
  for (const route of unanswered) {
    await route.fulfill({ json: { delayMs: route.request().url().endsWith('leaky?row=0') ? 2000 : 0 } });
  }
  await runEnded(page);
  await page.clock.runFor(FRAME_MS);

  const token = await readCard(page, 'token');
  const leaky = await readCard(page, 'leaky');
  assert.deepEqual([token.heldMs, token.networkMs[0], token.offAxis], [[], 9000, 0]);
  assert.deepEqual([leaky.heldMs, leaky.networkMs[0], leaky.offAxis], [[2000], 7000, 0]);
});

test('failed requests are drawn, counted and explained', async (t) => {
  const page = await open(t, { paused: true });
  await page.route(/token\?row=[01]$/, (route) => route.fulfill({ status: 500 }));
  await page.route(/leaky\?|room/, (route) => route.abort());
  await runBurst(page);

  const token = await readCard(page, 'token');
  const leaky = await readCard(page, 'leaky');
  assert.deepEqual([token.failed, token.passed + token.refused, leaky.failed], [2, 17, IN_A_BURST]);
  assert.match(token.summary, /refused, 2 failed\n.*status 500/s);
  assert.match(leaky.summary, /^0 let through, 0 refused, 19 failed\nNo answer came/);
});

test('an admin who types Ann frees the account ann', async (t) => {
  const page = await open(t, { path: '/admin/limits' });
  const logIn = async (password) =>
    (await page.request.post('/login', { data: { account: 'ann', password } })).status();
  for (let i = 0; i < 5; i++) assert.equal(await logIn('wrong'), 401);
  assert.equal(await logIn('open sesame'), 429);

  await page.fill('#search-text', 'Ann');
  await page.keyboard.press('Enter');
  await page.locator('.verdict').getByRole('button', { name: 'Reset and unblock' }).click();
  await page
    .locator('dialog')
    .getByRole('button', { name: /^Reset/ })
    .click();
  await page.locator('dialog').waitFor({ state: 'detached' });
  assert.equal(await logIn('open sesame'), 200);
});
