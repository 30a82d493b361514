// Results are kept, so that one work that a busy host has spoiled can be run again by itself.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { deserialize, serialize } from 'node:v8';

const affectsResults = (name) => /\.(ts|mjs)$/.test(name) && !name.endsWith('report.mjs');

/** They are valid only for the code that was measured, with its dependencies and its Node. */
const code = createHash('sha256').update(process.version).update(readFileSync('package-lock.json'));
for (const folder of ['lib', 'bench']) {
  const names = readdirSync(folder, { recursive: true }).filter(affectsResults);
  for (const name of names.sort()) code.update(readFileSync(join(folder, name)));
}
const FOLDER = join('.cache', 'bench', code.digest('hex'));

export function keepResult(label, result) {
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(join(FOLDER, label), serialize(result));
}

/** Undefined if one is missing. */
export function keptResults(labels) {
  if (!labels.every((label) => existsSync(join(FOLDER, label)))) return undefined;
  return Object.fromEntries(labels.map((label) => [label, deserialize(readFileSync(join(FOLDER, label)))]));
}
