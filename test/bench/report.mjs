import { readFileSync, writeFileSync } from 'node:fs';
import { arch, availableParallelism } from 'node:os';
import { format, resolveConfig } from 'prettier';

const NAMES = {
  buckets: 'nestjs-buckets',
  flexible: 'rate-limiter-flexible',
  throttler: '@nestjs/throttler',
  none: 'no limiter',
};
const COLOURS = { buckets: '#12805c', flexible: '#7d8798', throttler: '#b4bbc7', none: '#dfe3ea' };
/** A charge takes at least this much of a call, so the bytes that Redis read bound how many reached it. */
const CHARGE_BYTES = 3;

const count = (value) => Number(value.toPrecision(3)).toLocaleString('en-US');
const fixed = (value) => Number(value.toPrecision(2)).toString();
const lead = ({ buckets, flexible, throttler }) =>
  buckets.perSecond / Math.max(flexible?.perSecond ?? 0, throttler.perSecond);
const races = (works, results) =>
  Object.keys(results)
    .filter((label) => works[label].title)
    .map((label) => [works[label].title, results[label]]);
const table = (head, rows) =>
  [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

export function summary(works, results) {
  const { flood, http, memory, scale } = results;
  const rows = races(works, results).flatMap(([title, race]) =>
    Object.entries(race).map(([name, { perSecond, p50, p99, redisMicros }], i) => [
      i === 0 ? title : '',
      NAMES[name],
      count(perSecond),
      i === 0 ? `**${lead(race).toFixed(2)}×**` : '',
      fixed(p50),
      fixed(p99),
      name === 'none' ? '' : fixed(redisMicros),
    ]),
  );
  const micros = (keys) => (1e6 / scale[keys].perSecond).toFixed(2);
  const notes = [
    flood && `At most ${fixed((100 * flood.buckets.bytesIn) / CHARGE_BYTES)}% of the refused flood reaches Redis.`,
    http &&
      `On Fastify, the app keeps ${(http.buckets.perSecond / http.none.perSecond).toFixed(2)} of its speed with no limiter.`,
    memory &&
      `Redis memory per bucket, over 200,000 keys: ${Object.entries(memory)
        .map(([name, bytes]) => `${NAMES[name]} ${Math.round(bytes)} bytes`)
        .join(', ')}.`,
    scale && `A decision takes ${micros(100_000)} µs over 100,000 keys, and ${micros(1_000_000)} µs over 1,000,000.`,
  ];
  const head = ['Work', 'Library', 'Per second', 'To the faster peer', 'p50 ms', 'p99 ms', 'Redis CPU µs each'];
  return [table(head, rows), '', ...notes.filter(Boolean).map((note) => `- ${note}`)].join('\n');
}

/** Each group of bars has its own scale, as the fastest work is hundreds of times the slowest. */
function chart(works, results) {
  let y = 12;
  const shapes = races(works, results).flatMap(([title, race]) => {
    const longest = Math.max(...Object.values(race).map(({ perSecond }) => perSecond));
    const heading = `<text x="16" y="${(y += 22)}" font-weight="bold">${title}: ${lead(race).toFixed(2)}× the faster peer</text>`;
    const bars = Object.entries(race).map(([name, { perSecond }]) => {
      const width = Math.round((440 * perSecond) / longest);
      y += 19;
      return `<text x="160" y="${y}" text-anchor="end">${NAMES[name]}</text><rect x="168" y="${y - 12}" width="${width}" height="15" fill="${COLOURS[name]}"/><text x="${174 + width}" y="${y}">${count(perSecond)}/s</text>`;
    });
    y += 8;
    return [heading, ...bars];
  });
  const frame = `xmlns="http://www.w3.org/2000/svg" width="720" height="${y + 12}" font-family="sans-serif" font-size="13" fill="#1f2430"`;
  return `<svg ${frame}>\n<rect width="100%" height="100%" fill="#fff"/>\n${shapes.join('\n')}\n</svg>\n`;
}

export async function publish(works, results, redisVersion) {
  const versionOf = (name) => `${name} ${JSON.parse(readFileSync(`node_modules/${name}/package.json`)).version}`;
  const packages = ['@nestjs/core', 'ioredis', NAMES.flexible, NAMES.throttler].map(versionOf).join(', ');
  const setting = `Measured on ${availableParallelism()} ${arch()} cores, with Node ${process.versions.node}, Redis ${redisVersion}, ${packages}.`;
  const figures = `<!-- figures -->\n\n${summary(works, results)}\n\n${setting}\n\n<!-- /figures -->`;
  const filepath = 'docs/performance.md';
  const page = readFileSync(filepath, 'utf8').replace(/<!-- figures -->.*<!-- \/figures -->/s, figures);
  writeFileSync(filepath, await format(page, { ...(await resolveConfig(filepath)), filepath }));
  writeFileSync('docs/performance.svg', chart(works, results));
}
