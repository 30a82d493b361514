import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

const imports = new Map();

/** A module that the build makes has only a declaration. */
function fileOf(specifier, from) {
  const file = resolve(dirname(from), specifier.replace(/\.js$/, '.ts'));
  const declaration = file.replace(/\.ts$/, '.d.ts');
  return existsSync(declaration) ? declaration : file;
}

function importsOf(file) {
  if (!imports.has(file)) {
    const names = ts.preProcessFile(readFileSync(file, 'utf8')).importedFiles.map(({ fileName }) => fileName);
    imports.set(
      file,
      names.filter((name) => name.startsWith('.')).map((name) => fileOf(name, file)),
    );
  }
  return imports.get(file);
}

/** The files on some way of imports from `file` to `goal`, if there is one. */
function wayTo(goal, file, seen = new Set()) {
  if (file === goal) return [file];
  if (seen.has(file)) return undefined;
  seen.add(file);
  for (const next of importsOf(file)) {
    const way = wayTo(goal, next, seen);
    if (way) return [file, ...way];
  }
  return undefined;
}

/** An ESLint rule. The usual ones pass over imports of types, which tangle code just as much. */
export const noImportCycle = {
  create: (context) => ({
    'ImportDeclaration, ExportNamedDeclaration[source], ExportAllDeclaration'({ source }) {
      const way = source.value.startsWith('.') && wayTo(context.filename, fileOf(source.value, context.filename));
      const names = way && way.map((file) => relative(context.cwd, file));
      if (names) context.report({ node: source, message: `This import leads back here: ${names.join(' > ')}` });
    },
  }),
};
