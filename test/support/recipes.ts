import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

/** The page's code blocks in one language. */
export function blocksOf(page: string, language: string) {
  const blocks = readFileSync(join('docs', page), 'utf8').matchAll(/^```(\w+)\n(.*?)^```$/gms);
  return [...blocks].filter(([, each]) => each === language).map(([, , block]) => block);
}

/**
 * Imports the `ts` blocks of a page in docs/ as one module, so that a test runs the very code that users copy. It gives
 * the top-level declarations, and as `options` what each top-level `forRoot` was given. `globals` are what it declares.
 * Code that uses another library, and that we do not type-check, is in `js` blocks.
 */
export async function importRecipes(page: string, globals = {}, language = 'ts') {
  const code = blocksOf(page, language)
    .join('\n')
    .replace(/^(?=(async )?(class|const|function) )/gm, 'export ')
    .replace(/^RateLimitModule\.forRoot\(/gm, 'options.push(');
  const folder = resolve('.cache/recipes', String(process.pid));
  const file = join(folder, `${page.replace(/\W/g, '-')}-${language}.ts`);
  mkdirSync(folder, { recursive: true });
  writeFileSync(file, `export const options = [];\n${code}`);
  Object.assign(globalThis, globals);
  return import(file);
}
