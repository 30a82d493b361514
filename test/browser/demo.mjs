// Drives the sample's page in Chromium. Screenshots go to .cache/. An argument gives the first one another path.
import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { after, test } from 'node:test';
import { chromium } from 'playwright-core';
import { startSample } from '../support/sample.mjs';
import { startSlowNetwork } from './slow-network.mjs';

const FIND = 'command -v chromium || command -v chromium-browser || command -v google-chrome || true';
const executablePath = process.env.CHROMIUM || execSync(FIND, { encoding: 'utf8' }).trim();
assert(executablePath, 'Install Chromium, or set CHROMIUM to its path.');
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Opens the page of a fresh sample. The test fails if the page throws, or loads anything from another host. */
async function open(t, { width = 1120, networkMs = 0 } = {}) {
  const sample = await startSample();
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
    assert.deepEqual(problems, []);
  });
  await page.goto(url);
  return page;
}

const runEnded = (page) => page.waitForSelector('#stop[aria-disabled=true]');
const screenshot = (page, path) => page.screenshot({ path, fullPage: true });
const focused = (page) => page.locator(':focus').getAttribute('id', { timeout: 1000 });
const room = (page, bucket) => page.$eval(`#${bucket} meter`, (meter) => meter.value);

async function run(page, button) {
  await page.getByRole('button', { name: button }).click();
  await runEnded(page);
  return { token: await read(page, 'token'), leaky: await read(page, 'leaky') };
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

test('a burst: the token bucket lets 10 through at once, and the leaky bucket 5, evenly', async (t) => {
  const page = await open(t);
  const { token, leaky } = await run(page, 'burst');
  assert.deepEqual([token.passedAt.length, token.refused, leaky.passedAt.length, leaky.refused], [10, 4, 5, 9]);
  assert(token.passedAt.at(-1) < leaky.passedAt[1]);
  assertPaced(leaky);
  assert.match(token.summary, /^10 let through, 4 refused\n.*room for 10 of 10/);
  await screenshot(page, process.argv[2] ?? '.cache/burst.png');
});

test('a steady stream: the token bucket runs dry, and the leaky bucket keeps its pace', async (t) => {
  const page = await open(t);
  const { token, leaky } = await run(page, 'a second');
  assert.deepEqual([token.passedAt.length + token.refused, leaky.passedAt.length + leaky.refused], [24, 24]);
  assert(token.refused > 0 && leaky.refused > token.refused);
  assert.match(token.summary, new RegExp(`Room for ${token.passedAt.length - 10} more came back`));
  assertPaced(leaky);
  await screenshot(page, '.cache/steady.png');
});

test('the page explains the buckets, shows them refill, and says why a second burst gets less', async (t) => {
  const page = await open(t);
  assert.match(await page.innerText('body'), /A bucket has room for.*Why do the capacities differ\?/s);
  assert.deepEqual([await room(page, 'token'), await room(page, 'leaky')], [10, 5]);

  await page.click('#burst');
  await page.waitForSelector('#leaky .refused');
  assert((await room(page, 'token')) < 2 && (await room(page, 'leaky')) < 2);
  await runEnded(page);
  const refilled = await room(page, 'token');
  assert(refilled > 3 && refilled < 7, `${refilled}`);

  const { token } = await run(page, 'burst');
  assert.match(token.summary, /began with room for [3-7] of 10\. It was still refilling/);
  await screenshot(page, '.cache/second-burst.png');
  await page.getByText('Room now: 10 of 10').waitFor({ timeout: 6000 });
});

test('the level includes requests that the page did not send', async (t) => {
  const page = await open(t);
  await Promise.all(Array.from({ length: 10 }, () => fetch(`${page.url()}token`)));
  await page.click('#steady');
  await page.waitForSelector('#token :is(.passed, .refused)');
  assert((await room(page, 'token')) < 3);
});

test('a stream can be stopped from the keyboard, and the focus stays where it was', async (t) => {
  const page = await open(t);
  let requests = 0;
  page.on('request', () => requests++);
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

  assert.equal((await run(page, 'burst')).token.sent, 14);
  assert.equal(await focused(page), 'burst');
});

test('at 320 px the page does not scroll sideways, and the axis is readable', async (t) => {
  const page = await open(t, { width: 320 });
  await assertFits(page, (await run(page, 'a second')).leaky);
  await screenshot(page, '.cache/narrow.png');
});

for (const width of [1120, 320]) {
  test(`with 400 ms of network delay at ${width} px, marks fit the axis, and only holds are "held"`, async (t) => {
    const page = await open(t, { width, networkMs: 400 });
    const answers = [];
    page.on('response', (response) => response.url().includes('/leaky') && answers.push(response.json()));
    const { token, leaky } = await run(page, 'burst');
    assert(leaky.passedAt.at(-1) > 3000, 'The run must outlast the first axis');
    assert.deepEqual([token.offAxis, leaky.offAxis, token.heldMs], [0, 0, []]);
    assert.equal([...token.networkMs, ...leaky.networkMs].filter((ms) => ms > 390).length, 28);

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
  assert.deepEqual([token.failed, token.passedAt.length + token.refused, leaky.failed], [2, 12, 14]);
  assert.match(token.summary, /refused, 2 failed\n.*status 500/);
  assert.match(leaky.summary, /^0 let through, 0 refused, 14 failed\nNo answer came/);
  assert.equal(await room(page, 'leaky'), 5);
  await screenshot(page, '.cache/failed.png');
});
