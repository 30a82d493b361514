// There is no viewBox: places are percentages, so labels and marks keep their size on a small screen.
const FIRST_ROW_Y = 5;
const LAST_ROW_Y = 95;
const MOST_TICKS = 7;

const CIRCLE = 'M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0';
const MARKS = {
  sent: CIRCLE,
  passed: CIRCLE,
  refused: 'M-4 -4l8 8m0 -8l-8 8',
  failed: 'M0 -3l4 7h-8z',
  stopped: 'M-3 -3h6v6h-6z',
};

function add(parent, tag, attributes) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

/** Draws one row for each request, on a time axis that reaches at least `endMs`. */
export function drawPlot(svg, requests, rowCount, endMs) {
  const tickMs = Math.ceil(endMs / MOST_TICKS / 1000) * 1000;
  const axisMs = Math.ceil(endMs / tickMs) * tickMs;
  const xAt = (ms) => `${5 + (90 * ms) / axisMs}%`;

  svg.replaceChildren();
  for (let ms = 0; ms <= axisMs; ms += tickMs) {
    add(svg, 'line', { class: 'grid', x1: xAt(ms), x2: xAt(ms), y1: 0, y2: '100%' });
    add(svg, 'text', { x: xAt(ms), y: '100%', dy: 14 }).textContent = `${ms / 1000} s`;
  }

  for (const { row, sentMs, endedMs, outcome, report } of requests) {
    const y = `${FIRST_ROW_Y + (row * (LAST_ROW_Y - FIRST_ROW_Y)) / (rowCount - 1)}%`;
    const line = (kind, fromMs, toMs) =>
      add(svg, 'line', { class: kind, x1: xAt(fromMs), x2: xAt(toMs), y1: y, y2: y });
    // A path cannot be placed by a percentage, but a nested svg can.
    const mark = (kind, ms) =>
      add(add(svg, 'svg', { x: xAt(ms), y }), 'path', { class: kind, d: MARKS[kind], 'data-ms': ms });

    // Without a report, we do not know how the time was spent, so there is no line.
    if (report) {
      const heldFromMs = Math.max(sentMs, endedMs - report.delayMs);
      line('network', sentMs, heldFromMs);
      if (report.delayMs > 0) line('held', heldFromMs, endedMs);
    }
    // Two marks in one spot are hard to read, so a quick answer hides the first.
    mark('sent', sentMs).classList.toggle('covered', Boolean(outcome) && endedMs - sentMs < axisMs / 100);
    if (outcome) mark(outcome, endedMs);
  }
}
