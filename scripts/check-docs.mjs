// Type-checks the `ts` blocks of the docs. The blocks of one page make one module, on their own line numbers.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';

const FOLDER = '.cache/docs';
rmSync(FOLDER, { recursive: true, force: true });
mkdirSync(FOLDER, { recursive: true });

const pages = ['README.md', ...readdirSync('docs', { recursive: true }).map((name) => `docs/${name}`)].filter((name) =>
  name.endsWith('.md'),
);
for (const page of pages) {
  // Splitting on a group puts the blocks at the odd places.
  const parts = readFileSync(page, 'utf8').split(/(?<=^```ts)(\n.*?)(?=^```$)/ms);
  const code = parts.map((part, i) => (i % 2 ? part : part.replace(/.+/g, ''))).join('');
  writeFileSync(`${FOLDER}/${basename(page)}.ts`, `${code}\nexport {};\n`);
}
writeFileSync(`${FOLDER}/tsconfig.json`, JSON.stringify({ extends: '../../tsconfig.json', include: ['.'] }));
process.exit(
  spawnSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', FOLDER], { stdio: 'inherit' }).status,
);
