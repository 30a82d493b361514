// Drives the sample's page in Chromium. With a path as its argument, it saves the screenshot there.
import assert from 'node:assert/strict';
import { execSync } from 'node:child_process';
import { test } from 'node:test';
import { chromium } from 'playwright-core';
import { startSample } from '../support/sample.mjs';

const FIND = 'command -v chromium || command -v chromium-browser || command -v google-chrome || true';
const executablePath = process.env.CHROMIUM || execSync(FIND, { encoding: 'utf8' }).trim();
assert(executablePath, 'Install Chromium, or set CHROMIUM to its path.');

/** Clicks a button on a fresh sample, and reads back what was plotted. */
async function plot(t, button) {
  const sample = await startSample();
  const browser = await chromium.launch({ executablePath });
  t.after(() => browser.close().then(sample.stop));
  const page = await browser.newPage({ viewport: { width: 1120, height: 590 }, deviceScaleFactor: 1.5 });
  const problems = [];
  page.on('pageerror', (error) => problems.push(error));
  page.on('request', (request) => request.url().startsWith(sample.url) || problems.push(request.url()));

  await page.goto(sample.url);
  await page.getByRole('button', { name: button }).click();
  await page.waitForSelector('button:enabled');
  assert.deepEqual(problems, []);
  const read = async (bucket) => ({
    passedAt: await page.$$eval(`#${bucket} .passed`, (dots) => dots.map((dot) => Number(dot.getAttribute('data-ms')))),
    refused: await page.locator(`#${bucket} .refused`).count(),
  });
  return { page, token: await read('token'), leaky: await read('leaky') };
}

function assertPaced({ passedAt }) {
  for (let i = 1; i < passedAt.length; i++) assert(Math.abs(passedAt[i] - passedAt[i - 1] - 500) < 250, `${passedAt}`);
}

test('a burst: the token bucket lets 10 through at once, and the leaky bucket 5, evenly', async (t) => {
  const { page, token, leaky } = await plot(t, 'burst');
  assert.deepEqual([token.passedAt.length, token.refused, leaky.passedAt.length, leaky.refused], [10, 4, 5, 9]);
  assert(token.passedAt.at(-1) < leaky.passedAt[1]);
  assertPaced(leaky);
  await page.screenshot({ path: process.argv[2] ?? '.cache/burst.png' });
});

test('a steady stream: the token bucket runs dry, and the leaky bucket keeps its pace', async (t) => {
  const { page, token, leaky } = await plot(t, 'a second');
  assert.deepEqual([token.passedAt.length + token.refused, leaky.passedAt.length + leaky.refused], [24, 24]);
  assert(token.refused > 0 && leaky.refused > token.refused);
  assertPaced(leaky);
  await page.screenshot({ path: '.cache/steady.png' });
});
