// npm run simulate [-- seeds pattern firstSeed]. Runs the scenarios of load shedding with many seeds, and prints the misses and means.
//
// These misses are known:
// - Beside a job that blocks the event loop without a rest, requests are not shed, but some wait longer. With slices of
//   150 ms, about 7% take over a second.
// - Long polls on a new route look like a queue in their first seconds, with one seed in 100.
// - A process that starts under overload may never see a cheap route without a queue. It then takes that route for a
//   heavy one. With 15 reads a second, that happens with about one seed in 100.
//
// `npm run simulate -- 200 random` tries 200 apps, each with a pool of 4 to 40 and up to six routes of up to 1 s. A third
// stay healthy, and the rest get 1.5 to 4 times their capacity for 20 s. No healthy app shed over 0.5%, and no route on
// another dependency was shed. In 5, shedding went on for 2 to 8 s after the load fell. In 6, under 60% of the pool's
// time went into answers that came in time.
import { build } from 'esbuild';

const [seeds = '100', pattern = '', firstSeed = '1000'] = process.argv.slice(2);
const contents = "export * from './overload-scenarios.ts'; export * from './simulation.ts';";
const { outputFiles } = await build({
  stdin: { contents, resolveDir: 'test/support' },
  bundle: true,
  platform: 'node',
  format: 'esm',
  write: false,
});
const source = `data:text/javascript,${encodeURIComponent(outputFiles[0].text)}`;
const { HEALTHY, OVERLOADED, STATED, SimulatedApp, missesOf, randomMix } = await import(source);

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Each figure's mean, over the runs that have it. */
function describeMeans(runs) {
  const names = new Set(runs.flatMap(({ figures }) => Object.keys(figures)));
  const meanOf = (name) => mean(runs.flatMap(({ figures }) => figures[name]?.value ?? []));
  return [...names].map((name) => `${name} ${Number(meanOf(name).toPrecision(3))}`).join(', ');
}

function simulate(scenario, seed) {
  const app = new SimulatedApp(seed);
  const readFigures = scenario(app);
  app.run();
  const figures = readFigures();
  return { seed, figures, misses: missesOf(figures) };
}

for (const [name, scenario] of Object.entries({ ...OVERLOADED, ...HEALTHY, ...STATED, 'random mixes': randomMix })) {
  if (!new RegExp(pattern).test(name)) continue;
  const runs = Array.from({ length: Number(seeds) }, (_, i) => simulate(scenario, Number(firstSeed) + i));
  const missed = runs.filter(({ misses }) => misses.length > 0);
  console.log(`${name}: missed with ${missed.length} of ${seeds} seeds. Means: ${describeMeans(runs)}`);
  for (const { seed, misses } of missed) console.log(`  seed ${seed}: ${misses.join(', ')}`);
}
