import { writeFileSync } from 'node:fs';
import { CURVE_STEP_MS, LOADS } from './overload-loads.mjs';
import { replaceFigures, table } from './report.mjs';

const PROTECTIONS = {
  buckets: { title: 'shedLoad', colour: '#12805c', dashes: 'none' },
  none: { title: 'No protection', colour: '#b42318', dashes: 'none' },
  underPressure: { title: '@fastify/under-pressure', colour: '#5b6577', dashes: '5 3' },
};

const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const seconds = (ms) => (ms === null ? 'none' : `${(ms / 1000).toFixed(1)} s`);

/** For each kind of load: what its table shows, and the parts of a cell. */
const KINDS = {
  reports: {
    caption:
      'Reports overload the pool. Each cell has the reads served in time / the writes served in time / the reports ' +
      'served in a second / the recovery / the routes that the event names.',
    parts: ({ reads, writes, reportsPerSecond, recoveryMs, named }) => [
      percent(reads),
      percent(writes),
      reportsPerSecond.toFixed(1),
      seconds(recoveryMs),
      ...(named.length > 0 ? [`\`${named.join(', ')}\``] : []),
    ],
  },
  full: {
    caption:
      'One route is overloaded. Each cell has the good answers as a share of capacity / the share of high priority ' +
      'that was served / the recovery.',
    parts: ({ good, high, recoveryMs }) => [percent(good), percent(high), seconds(recoveryMs)],
  },
  healthy: {
    caption: 'The app is healthy. Each cell has the share that was shed / the share that was served in time.',
    parts: ({ shed, good }) => [percent(shed, 1), percent(good, 1)],
  },
};

const cell = (result) => (result ? KINDS[LOADS[result.load].kind].parts(result).join(' / ') : '');

export function summarizeOverload(result) {
  const capacity = result.capacity ? ` (${Math.round(result.capacity)}/s)` : '';
  return `${result.platform}, ${LOADS[result.load].title}, ${result.protection}: ${cell(result)}${capacity}`;
}

/** Good answers over time on Fastify, for the pool and the CPU. */
function plot(results) {
  const panels = ['pool2', 'pool5', 'cpu2', 'cpu5'].map((load, i) => {
    const { title } = LOADS[load];
    const x = (second) => 50 + 350 * (i % 2) + 24 * second;
    const y = (share) => 190 + 190 * Math.floor(i / 2) - 110 * share;
    const middleOf = (step) => ((step + 0.5) * CURVE_STEP_MS) / 1000;
    const lines = results
      .filter((result) => result.load === load && result.platform === 'fastify')
      .reverse()
      .map(({ protection, curve }) => {
        const { colour, dashes } = PROTECTIONS[protection];
        const points = curve.map((share, step) => `${x(middleOf(step))},${y(Math.min(share, 1.2)).toFixed(1)}`);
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

function tableOf(kind, results) {
  const ours = results.filter(({ load, protection }) => LOADS[load].kind === kind && protection === 'buckets');
  const rows = ours.map(({ platform, load }) => {
    const row = results.filter((each) => each.platform === platform && each.load === load);
    const cells = Object.keys(PROTECTIONS).map((name) => cell(row.find(({ protection }) => protection === name)));
    return [platform === 'fastify' ? 'Fastify' : 'Express', LOADS[load].title, ...cells];
  });
  const head = ['', 'Load', ...Object.values(PROTECTIONS).map(({ title }) => title)];
  return `${KINDS[kind].caption}\n\n${table(head, rows)}`;
}

/** At 5 times the capacity, the CPU time that does not go into good answers goes into refusals. */
function refusalCost(results) {
  const costOn = (platform) => {
    const isCell = (each) => each.platform === platform && each.load === 'cpu5' && each.protection === 'buckets';
    const { good, capacity } = results.find(isCell);
    return `${((1000 * (1 - good)) / ((5 - good) * capacity)).toFixed(2)} ms`;
  };
  return `With a full CPU at 5 times, a 503 takes ${costOn('fastify')} on Fastify, and ${costOn('express')} on Express.`;
}

export async function publishOverload(results) {
  const tables = Object.keys(KINDS).map((kind) => tableOf(kind, results));
  await replaceFigures('docs/overload.md', [...tables, refusalCost(results)].join('\n\n'));
  writeFileSync('docs/overload.svg', plot(results));
}
