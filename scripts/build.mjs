// Nest 12 is ESM only, and a Nest 11 app's Jest loads only CommonJS, so the package has both.
import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';

for (const format of ['esm', 'cjs']) {
  rmSync(`dist/${format}`, { recursive: true, force: true });
  execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', `lib/tsconfig.${format}.json`], {
    stdio: 'inherit',
  });
}
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
