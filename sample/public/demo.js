import { Level } from './level.js';
import { drawPlot } from './plot.js';
import { send } from './request.js';
import { summarize } from './summary.js';

const PATTERNS = {
  burst: { count: 14, gapMs: 0, axisMs: 3000 },
  steady: { count: 24, gapMs: 1000 / 6, axisMs: 7000 },
};

const startButtons = document.querySelectorAll('#burst, #steady');
const stopButton = document.querySelector('#stop');
const buckets = [...document.querySelectorAll('section')].map((section) => ({
  path: section.id,
  level: new Level(section.querySelector('label'), Number(section.dataset.capacity), Number(section.dataset.rate)),
  svg: section.querySelector('svg'),
  output: section.querySelector('output'),
  requests: [],
}));

/** The AbortController of the run in progress. */
let running;

function setRunning(controller) {
  running = controller;
  // A button with `disabled` would lose the keyboard focus.
  for (const button of startButtons) button.ariaDisabled = Boolean(running);
  stopButton.ariaDisabled = !running;
  // Screen readers then read the final counts, not every change.
  for (const { output } of buckets) output.ariaBusy = Boolean(running);
}

function render({ count, axisMs }) {
  // Both plots share one axis, which grows to fit the latest request.
  const times = buckets.flatMap(({ requests }) => requests.map(({ sentMs, endedMs }) => endedMs ?? sentMs));
  const endMs = Math.max(axisMs, ...times);
  for (const { svg, output, requests, level } of buckets) {
    drawPlot(svg, requests, count, endMs);
    output.value = summarize(requests, level.capacity);
  }
}

/** Ends early if the signal is aborted. */
function sleep(ms, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    signal.addEventListener('abort', resolve);
  });
}

async function run(pattern) {
  if (running) return;
  setRunning(new AbortController());
  const { signal } = running;
  const startedAt = performance.now();
  const elapsedMs = () => performance.now() - startedAt;
  // One drawing for each frame, so that drawing does not slow a burst down.
  let frame;
  const renderSoon = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => render(pattern));
  };

  async function sendRow({ path, level, requests }, row) {
    await sleep(row * pattern.gapMs, signal);
    if (signal.aborted) return;
    const request = { row, sentMs: elapsedMs() };
    requests.push(request);
    const tookPlace = level.take();
    renderSoon();

    Object.assign(request, await send(`${path}?row=${row}`, signal), { endedMs: elapsedMs() });
    if (request.report) level.correct(request.report);
    else if (request.outcome === 'failed' && tookPlace) level.giveBack();
    renderSoon();
  }

  for (const bucket of buckets) bucket.requests = [];
  await Promise.all(
    buckets.flatMap((bucket) => Array.from({ length: pattern.count }, (_, row) => sendRow(bucket, row))),
  );
  render(pattern);
  setRunning(undefined);
}

render(PATTERNS.burst);
for (const button of startButtons) button.addEventListener('click', () => run(PATTERNS[button.id]));
stopButton.addEventListener('click', () => running?.abort());
