import { writeFileSync } from 'node:fs';
import { replaceFigures, table } from './report.mjs';

const PROTECTIONS = {
  buckets: { title: 'shedLoad', colour: '#12805c', dashes: 'none' },
  none: { title: 'No protection', colour: '#b42318', dashes: 'none' },
  underPressure: { title: '@fastify/under-pressure', colour: '#5b6577', dashes: '5 3' },
};

const percent = (share) => `${Math.round(100 * share)}%`;
const seconds = (ms) => (ms === Infinity ? 'over 2.4 s' : `${(ms / 1000).toFixed(1)} s`);
const cell = (result) =>
  result ? `${percent(result.good)} / ${percent(result.high)} / ${seconds(result.recoveryMs)}` : '';

export function summarizeOverload(result) {
  return `${result.platform}, ${result.title}, ${result.protection}: ${cell(result)} (${Math.round(result.capacity)}/s)`;
}

/** Good answers over time on Fastify, for the pool and the CPU. */
function plot(results) {
  const titles = [...new Set(results.map(({ title }) => title))].slice(0, 4);
  const panels = titles.map((title, i) => {
    const [x, y] = [(second) => 50 + 350 * (i % 2) + 24 * second, (share) => 190 + 190 * (i >> 1) - 110 * share];
    const lines = results
      .filter((result) => result.title === title && result.platform === 'fastify')
      .reverse()
      .map(({ protection, curve }) => {
        const { colour, dashes } = PROTECTIONS[protection];
        const points = curve.map((share, half) => `${x(half / 2 + 0.25)},${y(Math.min(share, 1.2)).toFixed(1)}`);
        return `<polyline points="${points.join(' ')}" fill="none" stroke="${colour}" stroke-width="2" stroke-dasharray="${dashes}"/>`;
      });
    return [
      `<text x="${x(0)}" y="${y(1.27)}" font-weight="bold">${title} capacity</text>`,
      `<rect x="${x(2)}" y="${y(1.2)}" width="192" height="132" fill="#eef0f4"/>`,
      ...[0, 0.5, 1].map(
        (share) =>
          `<path d="M${x(0)} ${y(share)}h300" stroke="#c9ced8"/><text x="${x(0) - 6}" y="${y(share) + 4}" text-anchor="end">${percent(share)}</text>`,
      ),
      ...[0, 2, 10].map((second) => `<text x="${x(second)}" y="${y(0) + 16}" text-anchor="middle">${second} s</text>`),
      ...lines,
    ].join('\n');
  });
  const legend = Object.values(PROTECTIONS).map(
    ({ title, colour, dashes }, i) =>
      `<path d="M${50 + 150 * i} 16h24" stroke="${colour}" stroke-width="2" stroke-dasharray="${dashes}"/><text x="${80 + 150 * i}" y="20">${title}</text>`,
  );
  const caption =
    '<text x="50" y="424">Good answers as a share of capacity, by when they were asked for. Grey is the overload.</text>';
  const frame =
    'xmlns="http://www.w3.org/2000/svg" width="720" height="436" font-family="sans-serif" font-size="13" fill="#1f2430"';
  return `<svg ${frame}>\n<rect width="100%" height="100%" fill="#fff"/>\n${[...legend, ...panels, caption].join('\n')}\n</svg>\n`;
}

export async function publishOverload(results) {
  const rows = results
    .filter(({ protection }) => protection === 'buckets')
    .map(({ platform, title }) => [
      platform === 'fastify' ? 'Fastify' : 'Express',
      title,
      ...Object.keys(PROTECTIONS).map((name) =>
        cell(results.find((each) => each.platform === platform && each.title === title && each.protection === name)),
      ),
    ]);
  const head = ['', 'Work', ...Object.values(PROTECTIONS).map(({ title }) => title)];
  await replaceFigures('docs/overload.md', table(head, rows));
  writeFileSync('docs/overload.svg', plot(results));
}
