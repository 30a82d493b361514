// Drives the sample's page in Chromium. Screenshots go to .cache/.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { RedisServer } from '../support/redis-server.mjs';
import { startSample } from '../support/sample.mjs';
import { launchChromium, picturePath } from './chromium.mjs';
import { startSlowNetwork } from './slow-network.mjs';

const browser = await launchChromium();
after(() => browser.close());

/** Opens the page of a fresh sample. The test fails if the page throws, or loads anything from another host. */
async function open(t, { width = 1120, networkMs = 0, store = 'memory' } = {}) {
  const redis = store === 'Redis' ? await RedisServer.start() : undefined;
  const sample = await startSample(redis?.url);
  const network = networkMs ? await startSlowNetwork(sample.url, networkMs) : undefined;
  const { url } = network ?? sample;
  const page = await browser.newPage({ viewport: { width, height: 600 }, deviceScaleFactor: 1.5 });
  const problems = [];
  page.on('pageerror', (error) => problems.push(error));
  page.on('request', (request) => request.url().startsWith(url) || problems.push(request.url()));
  t.after(async () => {
    await page.close();
    network?.stop();
    await sample.stop();
    await redis?.stop();
    assert.deepEqual(problems, []);
  });
  await page.goto(url);
  return page;
}

const runEnded = (page) => page.waitForSelector('#stop[aria-disabled=true]');
const screenshot = (page, path) => page.screenshot({ path, fullPage: true });
const focused = (page) => page.locator(':focus').getAttribute('id', { timeout: 1000 });
const roomIs = (page, limit, text) => page.locator(`#${limit} label`).getByText(text).waitFor({ timeout: 8000 });

async function run(page, button) {
  await page.getByRole('button', { name: button }).click();
  await runEnded(page);
  return { token: await read(page, 'token'), leaky: await read(page, 'leaky'), window: await read(page, 'window') };
}

/** What one plot shows. Lines are measured against the axis, as a reader would measure them. */
function read(page, bucket) {
  return page.$eval(`#${bucket}`, (section) => {
    const all = (selector) => [...section.querySelectorAll(selector)];
    const box = (element) => element.getBoundingClientRect();
    const middle = (element) => box(element).x + box(element).width / 2;
    const [left, right] = [all('.grid')[0], all('.grid').at(-1)].map(middle);
    const axisMs = parseFloat(all('text').at(-1).textContent) * 1000;
    const lengthMs = (line) => (line.getTotalLength() / (right - left)) * axisMs;
    return {
      passedAt: all('.passed')
        .map((dot) => Number(dot.dataset.ms))
        .sort((a, b) => a - b),
      sent: all('.sent').length,
      refused: all('.refused').length,
      failed: all('.failed').length,
      stopped: all('.stopped').length,
      heldMs: all('.held').map(lengthMs),
      networkMs: all('.network').map(lengthMs),
      offAxis: all('path').filter((mark) => middle(mark) < left - 1 || middle(mark) > right + 1).length,
      labels: all('text').map((label) => box(label).toJSON()),
      summary: section.querySelector('output').value,
    };
  });
}

function assertPaced({ passedAt }) {
  for (let i = 1; i < passedAt.length; i++) assert(Math.abs(passedAt[i] - passedAt[i - 1] - 500) < 250, `${passedAt}`);
}

async function assertFits(page, { labels }) {
  assert.equal(await page.$eval('html', (html) => html.scrollWidth - html.clientWidth), 0);
  assert(labels.length >= 4);
  for (const [i, label] of labels.entries()) {
    assert(label.height >= 12, `A label is ${label.height} px high`);
    assert(i === 0 || label.left > labels[i - 1].right, 'Labels overlap');
  }
}

for (const store of ['Redis', 'memory']) {
  test(`on ${store}, one burst shows how the three limits differ`, async (t) => {
    const page = await open(t, { store });
    const { token, leaky, window } = await run(page, 'burst');
    const counts = [token, leaky, window].map(({ passedAt, refused }) => [passedAt.length, refused]);
    assert.deepEqual(counts, [
      [15, 4],
      [10, 9],
      [11, 8],
    ]);
    assert(token.passedAt[9] < leaky.passedAt[1] && window.passedAt[10] > 5000);
    assertPaced({ passedAt: leaky.passedAt.slice(0, 8) });
    assert.match(token.summary, /^15 let through, 4 refused\n.*room for 10 of 10/);
    await roomIs(page, 'window', 'Room now: 9 of 10');
    await screenshot(page, picturePath('demo.png'));
  });

  test(`on ${store}, every example on /docs works as it is filled in`, async (t) => {
    const page = await open(t, { store });
    await page.goto(`${page.url()}docs`);
    await page.locator('.opblock').first().waitFor();
    assert.equal(await page.locator('meta[name=viewport]').count(), 1);
    await screenshot(page, '.cache/docs.png');

    const execute = async (operation) => {
      const [response] = await Promise.all([page.waitForResponse(() => true), operation.locator('.execute').click()]);
      return response.status();
    };
    const operations = await page.locator('.opblock').all();
    assert.equal(operations.length, 12);
    for (const operation of operations) {
      assert.notEqual(await operation.locator('.opblock-summary-description').innerText(), '');
      await operation.locator('.opblock-summary-control').click();
      await operation.locator('.try-out__btn').click();
      const status = await execute(operation);
      assert(status < 300, `${await operation.getAttribute('id')} gave ${status}`);
    }

    // A click a second on /token.
    const statuses = [];
    for (let click = 0; click < 5; click++) {
      statuses.push(await execute(operations[0]));
      await page.waitForTimeout(1000);
    }
    assert(statuses.includes(429), `${statuses}`);
  });
}

test('a steady stream: the token bucket runs dry, and the leaky bucket keeps its pace', async (t) => {
  const page = await open(t);
  const { token, leaky } = await run(page, 'a second');
  assert.deepEqual([token.passedAt.length + token.refused, leaky.passedAt.length + leaky.refused], [24, 24]);
  assert(token.refused > 0 && leaky.refused > token.refused);
  assert.match(token.summary, new RegExp(`Room for ${token.passedAt.length - 10} more came back`));
  assertPaced(leaky);
  await screenshot(page, '.cache/steady.png');
});

test('the page explains the limits, and says why a second burst gets less', async (t) => {
  const page = await open(t);
  assert.match(await page.innerText('body'), /A limit has room for.*Why do the capacities differ\?/s);
  await run(page, 'burst');
  const { token } = await run(page, 'burst');
  assert.match(token.summary, /began with room for [4-8] of 10\. Earlier requests still counted/);
  await screenshot(page, '.cache/second-burst.png');
});

test('the room is what the server says: after other requests, a reload and an override', async (t) => {
  const page = await open(t);
  await roomIs(page, 'window', 'Room now: 10 of 10');
  await fetch(`${page.url()}window?cost=7`);
  await roomIs(page, 'window', 'Room now: 3 of 10');
  await page.reload();
  await roomIs(page, 'window', 'Room now: 3 of 10');
  const headers = { authorization: `Basic ${btoa('ada:test-token')}`, 'content-type': 'application/json' };
  const body = JSON.stringify({ name: 'token', everyone: true, numbers: { capacity: 12 } });
  await fetch(`${page.url()}admin/limits/override`, { method: 'POST', headers, body });
  await roomIs(page, 'token', 'Room now: 12 of 12');
  assert.match((await run(page, 'burst')).token.summary, /room for 12 of 12/);
});

test('a stream can be stopped from the keyboard, and the focus stays where it was', async (t) => {
  const page = await open(t);
  let requests = 0;
  page.on('request', (request) => (requests += Number(/(token|leaky)\?/.test(request.url()))));
  await page.focus('#steady');
  await page.keyboard.press('Enter');
  await page.locator('#leaky .sent').nth(4).waitFor();
  assert.equal(await focused(page), 'steady');
  // A second press must not start a second stream.
  await page.keyboard.press('Enter');
  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  await runEnded(page);
  await page.waitForTimeout(600);

  const [token, leaky] = [await read(page, 'token'), await read(page, 'leaky')];
  assert(leaky.sent < 24 && leaky.stopped > 0);
  assert.equal(requests, token.sent + leaky.sent);
  assert.equal(leaky.passedAt.length + leaky.refused + leaky.stopped, leaky.sent);
  assert.match(leaky.summary, new RegExp(`${leaky.stopped} stopped`));
  assert.equal(await focused(page), 'stop');
  await screenshot(page, '.cache/stopped.png');
  await roomIs(page, 'leaky', 'Room now: 5 of 5');

  assert.equal((await run(page, 'burst')).token.sent, 19);
  assert.equal(await focused(page), 'burst');
});

test('at 320 px the page does not scroll sideways, and the plots are in sight and readable', async (t) => {
  const page = await open(t, { width: 320 });
  await assertFits(page, (await run(page, 'a second')).leaky);
  for (const element of await page.locator('section > svg, #stop').all()) {
    const { y, height } = await element.boundingBox();
    assert(y >= 0 && y + height <= 600, `It is at ${y}`);
  }
  await page.screenshot({ path: '.cache/narrow.png' });
});

for (const width of [1120, 320]) {
  test(`with 400 ms of network delay at ${width} px, marks fit the axis, and only holds are "held"`, async (t) => {
    const page = await open(t, { width, networkMs: 400 });
    const answers = [];
    page.on('response', (response) => response.url().includes('/leaky') && answers.push(response.json()));
    const { token, leaky } = await run(page, 'burst');
    assert(leaky.passedAt.at(-1) > 5900, 'The run must reach the end of the first axis');
    assert.deepEqual([token.offAxis, leaky.offAxis, token.heldMs], [0, 0, []]);
    assert.equal([...token.networkMs, ...leaky.networkMs].filter((ms) => ms > 390).length, 38);

    const holds = (await Promise.all(answers)).map(({ delayMs }) => delayMs).filter(Boolean);
    assert(holds.length > 0);
    assert.equal(leaky.heldMs.length, holds.length);
    for (const ms of leaky.heldMs)
      assert(
        holds.some((hold) => Math.abs(hold - ms) < 5),
        `${ms} is not in ${holds}`,
      );
    await assertFits(page, leaky);
    await screenshot(page, `.cache/slow-${width}.png`);
  });
}

test('failed requests are drawn, counted and explained', async (t) => {
  const page = await open(t);
  await page.route(/token\?row=[01]$/, (route) => route.fulfill({ status: 500 }));
  await page.route(/leaky\?/, (route) => route.abort());
  const { token, leaky } = await run(page, 'burst');
  assert.deepEqual([token.failed, token.passedAt.length + token.refused, leaky.failed], [2, 17, 19]);
  assert.match(token.summary, /refused, 2 failed\n.*status 500/);
  assert.match(leaky.summary, /^0 let through, 0 refused, 19 failed\nNo answer came/);
  await page.route(/room/, (route) => route.abort());
  await roomIs(page, 'leaky', 'Room now: unknown');
  await screenshot(page, '.cache/failed.png');
});
