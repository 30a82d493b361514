// Connects the buttons, the runs and the three cards.
import { drawPlot } from './plot.js';
import { followRoom } from './room.js';
import { PATTERNS, Run } from './run.js';
import { summarize } from './summary.js';

const LEAST_AXIS_MS = 6000;

const stopButton = document.querySelector('#stop');
const cards = [...document.querySelectorAll('main > section')];
const limits = cards.map((card) => card.id);

/** The run that the cards show. */
let shown = new Run(PATTERNS.burst, limits);
let nextFrame;

function render() {
  // A button with `disabled` would lose the keyboard focus.
  stopButton.ariaDisabled = !shown.isRunning;
  // All plots share one axis, which grows to fit the latest request.
  const endMs = Math.max(LEAST_AXIS_MS, shown.latestMs);

  for (const card of cards) {
    const requests = shown.requestsTo(card.id);
    drawPlot(card.querySelector('svg'), requests, shown.pattern.length, endMs);

    const output = card.querySelector('output');
    // Screen readers then read the final counts, not every change.
    output.ariaBusy = shown.isRunning;
    output.value = summarize(card.id, requests, shown.roomBefore?.[card.id]);
  }
}

/** One drawing for each frame, so that drawing does not slow a burst down. */
function renderSoon() {
  cancelAnimationFrame(nextFrame);
  nextFrame = requestAnimationFrame(render);
}

/** A new run takes the place of one that is under way. */
async function start(pattern) {
  shown.stop();
  shown = new Run(pattern, limits);
  const ended = shown.start(renderSoon);
  render();
  cards[0].scrollIntoView({ block: 'nearest' });

  await ended;
  render();
}

render();
followRoom(cards);
for (const [id, pattern] of Object.entries(PATTERNS)) {
  document.getElementById(id).addEventListener('click', () => start(pattern));
}
stopButton.addEventListener('click', () => shown.stop());
