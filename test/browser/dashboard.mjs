// Drives the dashboard in Chromium. Screenshots go to .cache/.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { after, test } from 'node:test';
import { ManualClock } from 'nestjs-buckets';
import { until } from '../support/net.mjs';
import { RedisServer } from '../support/redis-server.mjs';
import { startSample } from '../support/sample.mjs';
import { launchChromium, picturePath } from './chromium.mjs';
import { startApp } from './dashboard-app.mjs';
import { startPathProxy } from './path-proxy.mjs';

// A browser tells less about a request over plain HTTP to a named host, than about one to 127.0.0.1.
const browser = await launchChromium(['--host-resolver-rules=MAP *.test 127.0.0.1', '--no-proxy-server']);
after(() => browser.close());

const REFRESH_MS = 3000;
const BUSY_UNTIL = Date.parse('2027-03-18T05:32:00Z');
const MARKUP = `<img src=x onerror="alert(1)"></script><b>'&amp;`;

async function started(t, starting) {
  const thing = await starting;
  t.after(() => thing.stop());
  return thing;
}

/** The test fails if the page throws, breaks its own policy, or asks for anything but its own calls. */
async function open(t, url, { width = 1200, before = () => {}, ...options } = {}) {
  const viewport = { width, height: 760 };
  const page = await browser.newPage({ viewport, locale: 'en-US', timezoneId: 'Asia/Tokyo', ...options });
  const ownUrl = new RegExp(`^${url.replace(/\/$/, '')}(/[a-zA-Z]*)?$`);
  const problems = [];
  page.on('pageerror', (error) => problems.push(error));
  page.on('console', (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && problems.push(line.text()));
  page.on('request', (request) => ownUrl.test(request.url()) || problems.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(problems, []);
  });
  await page.clock.install();
  await before(page);
  await page.goto(url);
  return page;
}

async function openApp(t, options, pageOptions) {
  const app = await started(t, startApp(options));
  return { ...app, page: await open(t, `${app.url}/admin/limits`, pageOptions) };
}

const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();
const press = (scope, name) => scope.getByRole('button', { name, exact: true }).first().click();
const screenshot = (page, name) => page.screenshot({ path: `.cache/dashboard-${name}.png`, fullPage: true });
const focused = (page) => page.evaluate('document.activeElement.id || document.activeElement.textContent');
const overflow = (page) => page.$eval('html', (html) => html.scrollWidth - html.clientWidth);

async function lookUp(page, key) {
  await page.fill('#search-text', key);
  await page.keyboard.press('Enter');
}

async function confirm(page, name) {
  await press(page.locator('dialog'), name);
  await page.locator('dialog').waitFor({ state: 'detached' });
}

async function useUp(limiter, name, key, times) {
  for (let i = 0; i < times; i++) await limiter.consume(name, key);
}

/** An hour of requests, which ends at `BUSY_UNTIL`. */
async function startBusyApp(t) {
  const clock = new ManualClock(BUSY_UNTIL - 3_600_000);
  const redis = await started(t, RedisServer.start());
  const app = await started(t, startApp({ clock, redis: redis.url, timeout: '10s', shedLoad: true }));
  const consume = (name, key, times) =>
    Promise.all(Array.from({ length: times }, () => app.limiter.consume(name, key)));
  const customers = ['acme', 'globex', 'initech', 'umbrella', 'hooli'];
  for (let minute = 0; minute < 60; minute++) {
    clock.advance(60_000);
    const wave = 1 + Math.sin(minute / 5) / 3 + Math.sin(minute * 7) / 8;
    for (const [rank, key] of customers.entries()) {
      const surge = key === 'globex' && minute > 40 ? Math.min(minute - 40, 8) * 45 : 0;
      await consume('api', key, Math.round((wave * 200) / (rank + 1)) + surge);
      await consume('reports', key, Math.round((wave * 18) / (rank + 1)));
    }
    await consume('logins', `user ${minute}`, 1 + (minute % 3));
  }
  await app.limiter.block('api', 'hooli', '2h');
  await app.limiter.override('reports', { capacity: 5000 }, { key: 'globex', for: '7d', note: 'Ticket 481: year end' });
  return app;
}

test('it gives local times, and fits a desktop and 320 px, in light and dark', async (t) => {
  const { url } = await startBusyApp(t);
  const before = (page) => page.clock.setFixedTime(BUSY_UNTIL);
  for (const width of [1200, 320]) {
    for (const colorScheme of ['light', 'dark']) {
      const page = await open(t, `${url}/admin/limits`, { width, colorScheme, deviceScaleFactor: 1.5, before });
      await lookUp(page, 'acme');
      await shows(
        page,
        '.sentence',
        /acme.* is refused by the “reports” limit until Apr 1, 9:00\sAM \(in 14 days\), because they have used 1,000 of 1,000\.$/,
      );
      await shows(page, '[aria-label="Blocked now"]', 'hooli');
      assert.match(await page.getAttribute('#plot', 'aria-label'), /[\d,]{6} allowed, [1-9][\d,]* refused/);
      assert.equal(await overflow(page), 0);
      await screenshot(page, `${width}-${colorScheme}`);
      if (width === 1200 && colorScheme === 'light') {
        await page.screenshot({ path: picturePath('dashboard.png'), fullPage: true });
      }
      await page.getByRole('button', { name: 'Change limit: api' }).click();
      assert.equal(await page.$eval('dialog', (dialog) => dialog.scrollWidth - dialog.clientWidth), 0);
      await page.screenshot({ path: `.cache/dashboard-dialog-${width}-${colorScheme}.png` });
    }
  }
});

for (const platform of ['express', 'fastify']) {
  test(`on ${platform}, with two processes behind a proxy on another path, support answers a ticket`, async (t) => {
    const redis = await started(t, RedisServer.start());
    const { url, limiter } = await started(t, startApp({ platform, redis: redis.url }));
    const other = fork(`${import.meta.dirname}/dashboard-app.mjs`, [platform, redis.url]);
    t.after(() => other.kill());
    const [otherUrl] = await once(other, 'message');
    const proxy = await started(t, startPathProxy('/support', '/admin/limits', [url, otherUrl]));
    await limiter.consume('reports', 'acme', 900);
    await limiter.block('reports', 'acme', '3h');

    const page = await open(t, `http://shop.test:${proxy.port}/support${platform === 'fastify' ? '/' : ''}`);
    await lookUp(page, ' acme ');
    await shows(page, '.sentence', /is blocked by the “reports” limit until .*\(in 3 hours\)/);
    await press(page.locator('.verdict'), 'Unblock');
    await shows(page, '.sentence', 'is not refused by any limit');
    await shows(page, '.finding', '900 of 1,000');

    await until(async () => (await limiter.consume('reports', 'acme', 100)).allowed);
    await shows(page, '.sentence', 'have used 1,000 of 1,000');
    await press(page, 'Raise their limit');
    assert.equal(await page.getByLabel('Each month').inputValue(), '2000');
    await page.getByLabel('Each month').fill('1500');
    await page.getByLabel('Note').fill('Ticket 481');
    await confirm(page, 'Save');
    await shows(page, '.override', /acme.*Up to 1,500 per month.*Ticket 481/);
    await until(async () => (await limiter.peek('reports', 'acme')).remaining === 500);
  });

  test(`on ${platform}, a page on another origin can neither read nor change anything`, async (t) => {
    const { url, limiter } = await started(t, startApp({ platform }));
    const stranger = await started(t, startApp());
    await limiter.block('api', 'acme', '1h');
    for (const host of ['127.0.0.1', 'shop.test']) {
      const page = await browser.newPage();
      t.after(() => page.close());
      await page.goto(stranger.url.replace('127.0.0.1', host));
      const outcomes = await page.evaluate(
        async (origin) => {
          const body = JSON.stringify({ name: 'api', key: 'acme' });
          const post = { method: 'POST', headers: { 'content-type': 'application/json' }, body };
          const attempt = (path, init) =>
            fetch(origin + path, { credentials: 'include', ...init }).then(
              () => 'read',
              () => 'refused',
            );
          return {
            app: await attempt('/other'),
            page: await attempt('/admin/limits'),
            inspect: await attempt('/admin/limits/inspect', post),
            unblock: await attempt('/admin/limits/unblock', post),
            form: await attempt('/admin/limits/unblock', {
              method: 'POST',
              body: new URLSearchParams(JSON.parse(body)),
            }),
          };
        },
        url.replace('127.0.0.1', host),
      );
      const { form, ...json } = outcomes;
      assert.deepEqual(json, { app: 'read', page: 'refused', inspect: 'refused', unblock: 'refused' });
      assert.equal(form, 'refused');
    }
    assert.equal((await limiter.peek('api', 'acme')).reason, 'blocked');
  });
}

test('keys and notes are shown as text, and long ones fit 320 px', async (t) => {
  const { page, limiter } = await openApp(t, {}, { width: 320 });
  const key = MARKUP + 'x'.repeat(150);
  await limiter.consume('api', key, 600);
  await limiter.block('api', key, '1h');
  await limiter.override('api', { scale: 0.5 }, { key, note: MARKUP.repeat(5) });
  await shows(page, '.override', MARKUP.repeat(5));
  await press(page.getByLabel('Blocked now'), key);
  await shows(page, '.sentence', MARKUP);
  assert.equal(await page.inputValue('#search-text'), key);
  await screenshot(page, 'markup');
  await page.getByRole('button', { name: 'Reset use: api' }).click();
  await shows(page, 'dialog h2', MARKUP);
  assert.deepEqual([await page.locator('img').count(), await overflow(page)], [0, 0]);
});

test('by keyboard alone: an unblock that will not help is said so, and a reset asks first', async (t) => {
  const { page, limiter } = await openApp(t);
  await useUp(limiter, 'logins', 'ann', 6);
  await until(async () => (await focused(page)) === 'search-text');
  await page.keyboard.type('ann\n');
  await shows(page, '.verdict', 'Unblocking alone will not help yet, because they have used 5 of 5');
  await shows(page, '#answer-spoken', 'is blocked by the “logins” limit');
  await screenshot(page, 'blocked');
  const type = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await type('Tab', 'Tab', 'Enter');
  await shows(page, 'dialog', 'This cannot be undone');
  assert.equal(await focused(page), 'Cancel');
  await type('Escape');
  await until(async () => (await focused(page)) === 'Reset and unblock');
  assert.equal((await limiter.peek('logins', 'ann')).used, 5);
  await type('Enter', 'Tab', 'Enter');
  await shows(page, '.sentence', 'is not refused by any limit');
  assert.equal(await page.$eval('#answer-spoken', (element) => element.textContent), '');
  assert.deepEqual([await focused(page), (await limiter.peek('logins', 'ann')).allowed], ['answer', true]);
});

test('a refresh keeps the focus, typed text, an open fold and a dialog, and stops in a hidden tab', async (t) => {
  const { page, limiter } = await openApp(t);
  await limiter.consume('reports', 'acme', 10);
  await press(page.locator('#limit-list'), 'reports 1 allowed');
  await lookUp(page, 'acme');
  await page.click('summary');
  await page.fill('#search-text', 'half typed');
  await page.getByLabel('Busiest now').getByRole('button', { name: 'acme' }).focus();
  await limiter.consume('reports', 'globex', 20);
  await shows(page, '[aria-label="Busiest now"] li:first-child', 'globex');
  assert.equal(await focused(page), 'acme');

  await page.getByRole('button', { name: 'Change limit: reports' }).click();
  await page.getByLabel('Note').fill('Ticket');
  await limiter.consume('reports', 'acme', 5);
  await shows(page, '.finding', '15 of 1,000');
  await page.keyboard.type(' 481');
  assert.equal(await page.getByLabel('Note').inputValue(), 'Ticket 481');
  assert.deepEqual(
    [await page.inputValue('#search-text'), await page.locator('details[open]').count()],
    ['half typed', 1],
  );

  await page.evaluate(`{
    const send = fetch;
    window.sent = 0;
    window.fetch = (...args) => (sent++, send(...args));
    window.setHidden = (value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    };
    setHidden(true);
  }`);
  await page.clock.runFor(10 * REFRESH_MS);
  assert.equal(await page.evaluate('sent'), 0);
  assert.equal(await page.evaluate('setHidden(false), sent'), 3);
});

test('changes for everyone, a block, and the removal of one of two custom limits', async (t) => {
  const { page, limiter } = await openApp(t);
  await limiter.override('api', { capacity: 0 }, { key: 'acme', note: 'Unpaid' });
  await press(page, 'Change for everyone');
  await page.getByLabel('Percent (').fill('50');
  await confirm(page, 'Save for everyone');
  await shows(page, '.override', /Everyone.*50% of the usual limit/);
  await lookUp(page, 'acme');
  await shows(page, '.sentence', 'until the limit is changed, because a custom limit');
  await press(page, 'Remove the custom limit');
  await confirm(page, 'Remove');
  assert.deepEqual(
    limiter.overrides().map(({ scale }) => scale),
    [0.5],
  );

  await page.getByRole('button', { name: 'Block: api' }).click();
  await confirm(page, 'Block');
  await shows(page, '.sentence', 'is blocked by the “api” limit');
  await press(page, 'Reset everyone');
  await confirm(page, 'Reset everyone');
  await shows(page, '.sentence', 'is not refused');

  await page.getByRole('button', { name: 'Change limit: api' }).click();
  await shows(page, 'dialog', 'A custom limit for everyone gives them 50% of what you choose here');
  await page.getByLabel('Then, every minute').fill('0');
  await press(page.locator('dialog'), 'Save');
  await shows(page, 'dialog .problem', 'above 0');
  await page.locator('dialog').getByLabel('Allow').selectOption('unlimited');
  await confirm(page, 'Save');
  await shows(page, '.override-line', 'Custom limit: No limit');
});

test('it says when it is loading, empty, cut off and signed out, and a slow list holds up no search', async (t) => {
  const held = [];
  const before = (page) => page.route(/overview|callers/, (route) => held.push(route));
  const { page, staff } = await openApp(t, {}, { before });
  await shows(page, '#limits-state', 'Loading');
  await screenshot(page, 'loading');
  await (await until(() => held.shift())).continue();
  await shows(page, '#callers', 'Going through the customers');
  await lookUp(page, 'Ann');
  await shows(page, '.verdict', 'capital letters matter');
  await page.unrouteAll({ behavior: 'ignoreErrors' });
  await shows(page, '#callers', 'Nobody is blocked');
  await shows(page, '#overrides', 'There are none');
  await screenshot(page, 'empty');

  await page.route('**', (route) => route.abort());
  await shows(page, '#banners', 'The server is not answering');
  await shows(page, '#answer', 'Could not look up');
  await screenshot(page, 'error');
  await page.unrouteAll({ behavior: 'ignoreErrors' });
  staff.isSignedIn = false;
  await shows(page, '#banners', 'sign in');
  staff.isSignedIn = true;
  await page.locator('.banner').waitFor({ state: 'detached' });

  const withoutLimits = await openApp(t, { definitions: [] });
  await shows(withoutLimits.page, '#limits-state', 'no limits yet');
});

test('it says when Redis is down, and recovers by itself', async (t) => {
  const redis = await started(t, RedisServer.start());
  const { page, limiter } = await openApp(t, { redis: redis.url });
  await shows(page, '#health', 'Redis is up');
  await useUp(limiter, 'logins', 'ann', 6);
  redis.freeze();
  await lookUp(page, 'ann');
  await shows(page, '#banners', 'Redis, which keeps the counts, is down');
  await shows(page, '.verdict', 'only what one server knows');
  await shows(page, '#callers', 'Could not list the customers');
  await page.getByRole('button', { name: 'Unblock: logins' }).click();
  await shows(page, '#toast', 'is not answering');
  await screenshot(page, 'redis-down');
  redis.thaw();
  await shows(page, '#health', 'Redis is up');
  await shows(page, '#callers', 'Blocked now');
});

test("the sample's page links to it, and the browser's own prompt signs in", async (t) => {
  const { url } = await started(t, startSample());
  const page = await browser.newPage({ httpCredentials: { username: 'ada', password: 'test-token' } });
  t.after(() => page.close());
  await fetch(`${url}/reports`, { headers: { 'x-customer': 'acme' } });
  await page.goto(url);
  await page.getByRole('link', { name: 'The dashboard' }).click();
  await lookUp(page, 'acme');
  await shows(page, '.finding', '1 of 100');
  await screenshot(page, 'sample');
});
