// Nest 12 is ESM only, and a Nest 11 app's Jest loads only CommonJS, so the package has both.
import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { bundlePage } from './bundle-page.mjs';

const EXPORT_PREFIX = { esm: 'export const ', cjs: 'exports.' };
const page = Object.entries(bundlePage());

for (const format of ['esm', 'cjs']) {
  rmSync(`dist/${format}`, { recursive: true, force: true });
  execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', `lib/tsconfig.${format}.json`], {
    stdio: 'inherit',
  });
  const lines = page.map(([name, text]) => `${EXPORT_PREFIX[format]}${name} = ${JSON.stringify(text)};\n`);
  writeFileSync(`dist/${format}/dashboard/page-bundle.js`, lines.join(''));
}
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
