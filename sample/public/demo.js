const PATTERNS = {
  burst: { count: 14, gapMs: 0, seconds: 3 },
  steady: { count: 24, gapMs: 1000 / 6, seconds: 7 },
};
const BUCKETS = ['token', 'leaky'];
const buttons = document.querySelectorAll('button');

function draw(svg, tag, attributes, text = '') {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  svg.append(element);
}

/** Clears a bucket's plot. The function returned sends its request number `row`, and plots it. */
function startPlot(bucket, { count, seconds }, startedAt) {
  const [svg, output] = document.querySelectorAll(`#${bucket} :is(svg, output)`);
  const xAt = (ms) => 30 + (ms / 1000 / seconds) * 470;
  svg.replaceChildren();
  output.value = '';
  for (let second = 0; second <= seconds; second++) {
    const x = xAt(second * 1000);
    draw(svg, 'line', { class: 'grid', x1: x, x2: x, y1: 10, y2: 305 });
    draw(svg, 'text', { x, y: 322 }, `${second} s`);
  }

  const tally = { passed: 0, refused: 0 };
  return async (row) => {
    const y = 22 + (row * 272) / (count - 1);
    const sent = xAt(performance.now() - startedAt);
    draw(svg, 'circle', { class: 'sent', cx: sent, cy: y, r: 4 });
    const { ok, status } = await fetch(`${bucket}?row=${row}`, { cache: 'no-store' });
    if (!ok && status !== 429) throw new Error(`/${bucket} answered ${status}`);
    const ms = performance.now() - startedAt;
    const x = xAt(ms);
    if (ok) {
      draw(svg, 'line', { class: 'held', x1: Math.min(sent + 4, x), x2: x, y1: y, y2: y });
      draw(svg, 'circle', { class: 'passed', cx: x, cy: y, r: 4, 'data-ms': ms });
    } else {
      draw(svg, 'path', { class: 'refused', d: `M${x - 4} ${y - 4}l8 8m0 -8l-8 8` });
    }
    tally[ok ? 'passed' : 'refused']++;
    output.value = `${tally.passed} let through, ${tally.refused} refused`;
  };
}

async function run(pattern) {
  for (const button of buttons) button.disabled = true;
  const startedAt = performance.now();
  await Promise.all(
    BUCKETS.flatMap((bucket) => {
      const send = startPlot(bucket, pattern, startedAt);
      return Array.from({ length: pattern.count }, (_, row) =>
        new Promise((resolve) => setTimeout(resolve, row * pattern.gapMs))
          .then(() => send(row))
          .catch((error) => (document.querySelector(`#${bucket} output`).value = error.message)),
      );
    }),
  );
  for (const button of buttons) button.disabled = false;
}

for (const bucket of BUCKETS) startPlot(bucket, PATTERNS.burst, 0);
for (const button of buttons) button.addEventListener('click', () => run(PATTERNS[button.id]));
