// Checks the links of the docs, and type-checks their `ts` blocks. The blocks of one page make one module.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { brokenLinksIn, pagesIn } from './manual.mjs';

const FOLDER = '.cache/docs';
rmSync(FOLDER, { recursive: true, force: true });
mkdirSync(FOLDER, { recursive: true });

for (const sentence of brokenLinksIn('.')) {
  console.error(sentence);
  process.exitCode = 1;
}

for (const page of pagesIn('.')) {
  // Splitting on a group puts the blocks at the odd places.
  const parts = readFileSync(page, 'utf8').split(/(?<=^```ts)(\n.*?)(?=^```$)/ms);
  const code = parts.map((part, i) => (i % 2 ? part : part.replace(/.+/g, ''))).join('');
  writeFileSync(`${FOLDER}/${basename(page)}.ts`, `${code}\nexport {};\n`);
}
writeFileSync(`${FOLDER}/tsconfig.json`, JSON.stringify({ extends: '../../tsconfig.json', include: ['.'] }));
const { status } = spawnSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', FOLDER], {
  stdio: 'inherit',
});
process.exitCode ||= status;
