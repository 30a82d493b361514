import { readFileSync, writeFileSync } from 'node:fs';
import { arch, availableParallelism } from 'node:os';
import { format, resolveConfig } from 'prettier';
import { PACERS } from './backfill.mjs';
import { CONTENDERS } from './works.mjs';

const PEERS = ['throttler', 'flexible', 'plugin'];
const COLOURS = {
  buckets: '#12805c',
  tolerant: '#6cc5a4',
  flexible: '#7d8798',
  throttler: '#b4bbc7',
  plugin: '#566173',
  none: '#dfe3ea',
};
/** A charge takes at least this much of a call, so the bytes that Redis read bound how many reached it. */
const CHARGE_BYTES = 7;

const count = (value) => Number(value.toPrecision(3)).toLocaleString('en-US');
const fixed = (value) => Number(value.toPrecision(2)).toString();
const peersOf = (race) => Object.keys(race).filter((name) => CONTENDERS[name].peer);
const bestPeer = (race) => Math.max(...peersOf(race).map((name) => race[name].perSecond));
const lead = (race, name = 'buckets') => race[name].perSecond / bestPeer(race);
const share = (race, name, of) => (race[name].perSecond / race[of].perSecond).toFixed(2);
const races = (works, results) =>
  Object.keys(results)
    .filter((label) => works[label].title)
    .map((label) => [works[label].title, results[label]]);
export const table = (head, rows) =>
  [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

export function summary(works, results) {
  const { many, options, local, flood, http, lone, stacked, pause, size, scale, backfill } = results;
  const rows = races(works, results).flatMap(([title, race]) =>
    Object.entries(race).map(([name, { perSecond, p50, p99, redisMicros }], i) => [
      i === 0 ? title : '',
      CONTENDERS[name].title,
      count(perSecond),
      CONTENDERS[name].library === 'buckets' && peersOf(race).length > 0 ? `**${lead(race, name).toFixed(2)}×**` : '',
      fixed(p50),
      fixed(p99),
      redisMicros > 0.001 ? fixed(redisMicros) : '',
    ]),
  );
  const micros = (keys) => (1e6 / scale[keys].perSecond).toFixed(2);
  const bytes = ([name, value]) => `${Math.round(value)} bytes for ${CONTENDERS[name].title}`;
  const millis = ([name, value]) => `${CONTENDERS[name].title} ${fixed(value)} ms`;
  const notes = [
    many &&
      `A quota has ${share(many, 'quota', 'buckets')} of a token bucket's speed. With an override for each of the 10,000 keys, a bucket has ${share(many, 'overridden', 'buckets')}.`,
    options &&
      `On Redis, a bucket keeps ${share(options, 'showingKeys', 'buckets')} of its speed with \`showKeys\`, and ${share(options, 'keepingStats', 'buckets')} with \`stats\`.`,
    local &&
      `In memory, it keeps ${share(local, 'showingKeys', 'buckets')} with \`showKeys\`, and ${share(local, 'keepingStats', 'buckets')} with \`stats\`.`,
    flood && `At most ${fixed((100 * flood.buckets.bytesIn) / CHARGE_BYTES)}% of the refused flood reaches Redis.`,
    http &&
      `On Fastify, the app keeps ${share(http, 'buckets', 'none')} of its speed with no limiter. It refuses at ${share(http, 'refusing', 'buckets')} of the speed at which it admits. With a concurrency limit, it keeps ${share(http, 'slots', 'none')}. With load shedding on, a limited app keeps ${share(http, 'shedding', 'buckets')} of its speed.`,
    http &&
      lone &&
      `With \`tolerance\`, that app has ${share(http, 'tolerant', 'buckets')} times its exact speed at 64 connections, and ${share(lone, 'tolerant', 'buckets')} times at one.`,
    stacked && `With three limits by user behind a guard, it keeps ${share(stacked, 'buckets', 'none')}.`,
    pause &&
      `While 2,000,000 new keys pass through the memory store, the longest pause is: ${Object.entries(pause).map(millis).join(', ')}.`,
    size && `Redis memory per bucket, over 200,000 keys: ${Object.entries(size).map(bytes).join('; ')}.`,
    scale && `A decision takes ${micros(100_000)} µs over 100,000 keys, and ${micros(1_000_000)} µs over 1,000,000.`,
  ];
  const head = ['Work', 'Library', 'Per second', 'To the fastest peer', 'p50 ms', 'p99 ms', 'Redis CPU µs each'];
  const lines = [table(head, rows), '', ...notes.filter(Boolean).map((note) => `- ${note}`)];
  return [...lines, ...(backfill ? ['', backfillTable(backfill)] : [])].join('\n');
}

function backfillTable(results) {
  const head = [
    'A backfill from three processes',
    '429s',
    'Allowance used',
    'Redis commands for each call',
    '30 urgent calls from a fourth',
  ];
  const rows = Object.entries(results).map(([pacer, { refused, share, commandsEach, urgentMs }]) => [
    PACERS[pacer],
    refused,
    `${(100 * share).toFixed(0)}%`,
    commandsEach.toFixed(1),
    urgentMs === Infinity ? 'over 20 s' : `${(urgentMs / 1000).toFixed(2)} s`,
  ]);
  return table(head, rows);
}

/** Each library at its fastest setting. Of ours, only the token bucket: exact, and with `tolerance`. */
function bestOf(race) {
  const best = {};
  for (const [name, { perSecond }] of Object.entries(race)) {
    const { library, peer } = CONTENDERS[name];
    if (peer) best[library] = Math.max(best[library] ?? 0, perSecond);
    else if (name in COLOURS) best[name] = perSecond;
  }
  return best;
}

/** Each group of bars has its own scale, as the fastest work is hundreds of times the slowest. */
function chart(works, results) {
  let y = 12;
  const shapes = races(works, results)
    .filter(([, race]) => peersOf(race).length > 0)
    .flatMap(([title, race]) => {
      const longest = Math.max(...Object.values(bestOf(race)));
      const heading = `<text x="16" y="${(y += 22)}" font-weight="bold">${title}: ${lead(race).toFixed(2)}× the fastest peer</text>`;
      const bars = Object.entries(bestOf(race)).map(([name, perSecond]) => {
        const width = Math.round((400 * perSecond) / longest);
        const label = CONTENDERS[name].title.replaceAll('`', '');
        y += 19;
        return `<text x="210" y="${y}" text-anchor="end">${label}</text><rect x="218" y="${y - 12}" width="${width}" height="15" fill="${COLOURS[name]}"/><text x="${224 + width}" y="${y}">${count(perSecond)}/s</text>`;
      });
      y += 8;
      return [heading, ...bars];
    });
  const frame = `xmlns="http://www.w3.org/2000/svg" width="720" height="${y + 12}" font-family="sans-serif" font-size="13" fill="#1f2430"`;
  return `<svg ${frame}>\n<rect width="100%" height="100%" fill="#fff"/>\n${shapes.join('\n')}\n</svg>\n`;
}

function readmeTable(works, results) {
  const head = [
    'A second',
    'nestjs-buckets',
    'with `tolerance`',
    ...PEERS.map((name) => `\`${CONTENDERS[name].title}\``),
  ];
  const rows = Object.keys(works)
    .filter((label) => works[label].inReadme)
    .map((label) => {
      const best = bestOf(results[label]);
      const cells = ['buckets', 'tolerant', ...PEERS].map((name) => (best[name] ? count(best[name]) : '–'));
      return [works[label].inReadme, ...cells];
    });
  return table(head, rows);
}

/** Replaces what stands between `<!-- marker -->` and `<!-- /marker -->`. */
export async function replaceFigures(filepath, text, marker = 'figures') {
  const oldPage = readFileSync(filepath, 'utf8');
  const section = new RegExp(`<!-- ${marker} -->.*<!-- /${marker} -->`, 's');
  if (!section.test(oldPage)) throw new Error(`${filepath} has no section between <!-- ${marker} --> and its end.`);
  const page = oldPage.replace(section, () => `<!-- ${marker} -->\n\n${text}\n\n<!-- /${marker} -->`);
  writeFileSync(filepath, await format(page, { ...(await resolveConfig(filepath)), filepath }));
}

export async function publish(works, results, redisVersion) {
  const versionOf = (name) => `${name} ${JSON.parse(readFileSync(`node_modules/${name}/package.json`)).version}`;
  const packages = ['@nestjs/core', 'ioredis', ...PEERS.map((name) => CONTENDERS[name].title)]
    .map(versionOf)
    .join(', ');
  const setting = `Measured on ${availableParallelism()} ${arch()} cores, with Node ${process.versions.node}, Redis ${redisVersion}, ${packages}.`;
  await replaceFigures('docs/performance.md', `${summary(works, results)}\n\n${setting}`);
  await replaceFigures('README.md', readmeTable(works, results));
  writeFileSync('docs/performance.svg', chart(works, results));
}
