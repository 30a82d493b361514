import { drawPlot } from './plot.js';
import { send } from './request.js';
import { showRoom } from './room.js';
import { summarize } from './summary.js';

const every = (gapMs, count, fromMs = 0) => Array.from({ length: count }, (_, i) => fromMs + i * gapMs);

/** When each request is sent. The single ones after the burst show how the room comes back. */
const PATTERNS = {
  burst: [...every(0, 14), ...every(1000, 5, 1500)],
  steady: every(1000 / 6, 24),
};
const LEAST_AXIS_MS = 6000;

const startButtons = document.querySelectorAll('#burst, #steady');
const stopButton = document.querySelector('#stop');
const main = document.querySelector('main');
const sections = [...main.children];
const limits = sections.map((section) => ({
  path: section.id,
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
  for (const { output } of limits) output.ariaBusy = Boolean(running);
}

function render(pattern) {
  // All plots share one axis, which grows to fit the latest request.
  const times = limits.flatMap(({ requests }) => requests.map(({ sentMs, endedMs }) => endedMs ?? sentMs));
  const endMs = Math.max(LEAST_AXIS_MS, ...times);
  for (const { svg, output, requests } of limits) {
    drawPlot(svg, requests, pattern.length, endMs);
    output.value = summarize(requests);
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
  // On a small screen, this makes room for the plots.
  main.classList.add('in-use');
  main.scrollIntoView({ block: 'nearest' });
  const { signal } = running;
  const startedAt = performance.now();
  const elapsedMs = () => performance.now() - startedAt;
  // One drawing for each frame, so that drawing does not slow a burst down.
  let frame;
  const renderSoon = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => render(pattern));
  };

  async function sendRow({ path, requests }, row) {
    await sleep(pattern[row], signal);
    if (signal.aborted) return;
    const request = { row, sentMs: elapsedMs() };
    requests.push(request);
    renderSoon();

    Object.assign(request, await send(`${path}?row=${row}`, signal), { endedMs: elapsedMs() });
    renderSoon();
  }

  for (const limit of limits) limit.requests = [];
  await Promise.all(limits.flatMap((limit) => pattern.map((_, row) => sendRow(limit, row))));
  render(pattern);
  setRunning(undefined);
}

render(PATTERNS.burst);
showRoom(sections);
for (const button of startButtons) button.addEventListener('click', () => run(PATTERNS[button.id]));
stopButton.addEventListener('click', () => running?.abort());
