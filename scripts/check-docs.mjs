// Checks the links of the docs, and type-checks their `ts` blocks. The blocks of one page make one module.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

const FOLDER = '.cache/docs';
rmSync(FOLDER, { recursive: true, force: true });
mkdirSync(FOLDER, { recursive: true });

const pages = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync('docs', { recursive: true }).map((name) => `docs/${name}`),
].filter((name) => name.endsWith('.md'));
const anchorsOf = (page) =>
  [...readFileSync(page, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

for (const page of pages) {
  for (const [link, path, anchor] of readFileSync(page, 'utf8').matchAll(/\]\(([\w./-]*)(?:#([\w-]+))?\)/g)) {
    const target = path ? join(dirname(page), path) : page;
    if (existsSync(target) && (!anchor || anchorsOf(target).includes(anchor))) continue;
    console.error(`${page}: the link ${link.slice(1)} leads nowhere`);
    process.exitCode = 1;
  }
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
