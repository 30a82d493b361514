// Makes the dashboard's page into plain strings, so that the package needs no path to a file and no library of the page.
import { readFileSync } from 'node:fs';
import { buildSync } from 'esbuild';

const FOLDER = 'lib/dashboard/page';

function bundle(entry) {
  const options = { bundle: true, minify: true, format: 'esm', target: 'es2022', write: false };
  return buildSync({ entryPoints: [`${FOLDER}/${entry}`], ...options }).outputFiles[0].text;
}

/** What `lib/dashboard/page-bundle.d.ts` declares. */
export function bundlePage() {
  const licence = readFileSync('node_modules/uplot/LICENSE', 'utf8').replaceAll('\r', '');
  return {
    markup: readFileSync(`${FOLDER}/body.html`, 'utf8'),
    script: `/*! This includes uPlot.\n\n${licence}*/\n${bundle('main.ts')}`,
    style: bundle('styles/index.css'),
  };
}
