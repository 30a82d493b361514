// npm run simulate [-- seeds pattern firstSeed]. Runs the scenarios of load shedding with many seeds, and prints each miss rate.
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

for (const [name, scenario] of Object.entries({ ...OVERLOADED, ...HEALTHY, ...STATED, 'random mixes': randomMix })) {
  if (!new RegExp(pattern).test(name)) continue;
  const missed = [];
  for (let seed = Number(firstSeed); seed < Number(firstSeed) + Number(seeds); seed++) {
    const app = new SimulatedApp(seed);
    const figures = scenario(app);
    app.run();
    const misses = missesOf(figures());
    if (misses.length > 0) missed.push(`  seed ${seed}: ${misses.join(', ')}`);
  }
  console.log([`${name}: missed with ${missed.length} of ${seeds} seeds`, ...missed].join('\n'));
}
