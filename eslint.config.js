import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';
import { noImportCycle } from './scripts/no-import-cycle.mjs';

/** The folders of lib/, from the top. Each may import only from those after it. */
const LAYERS = ['decorators', 'transport', 'guard', 'limiter', 'store', 'config', 'kinds', 'overload', 'core'];
/** The package's other entry points. They are above all the layers. */
const ADD_ONS = ['dashboard', 'prometheus'];
const ROOT_FILES = ['index', 'limits', 'rate-limit\\.module', 'swagger'].map((name) => `${name}\\.js$`);
const FORBIDDEN_PACKAGES = {
  core: '^(@nestjs|ioredis|rxjs)',
  overload: '^(@nestjs|ioredis|rxjs)',
  kinds: '^(ioredis|rxjs)',
  store: '^@nestjs',
};

const TUPLE_ASSIGNMENT = {
  selector:
    "VariableDeclarator[id.type='ArrayPattern'][init.type='ArrayExpression'], " +
    "AssignmentExpression[left.type='ArrayPattern'][right.type='ArrayExpression']",
  message: 'Write one assignment to a line.',
};
const CHANGE_IN_EXPRESSION = {
  selector: ':not(ExpressionStatement, ForStatement) > :matches(AssignmentExpression, UpdateExpression)',
  message: 'Give this change a statement of its own.',
};

function layerRules(layer, depth) {
  const above = [...[...ADD_ONS, ...LAYERS.slice(0, depth)].map((folder) => `${folder}/`), ...ROOT_FILES];
  const patterns = [
    {
      regex: `^(\\.\\./)+(${above.join('|')})|^nestjs-buckets`,
      message: `${layer}/ imports only from the layers below it.`,
    },
  ];
  if (depth < LAYERS.indexOf('kinds'))
    patterns.push({ regex: '/kinds/\\w+/', message: 'Only kinds/ and limits.ts know one kind of limit from another.' });
  if (layer in FORBIDDEN_PACKAGES)
    patterns.push({ regex: FORBIDDEN_PACKAGES[layer], message: `${layer}/ does not use it.` });
  return { files: [`lib/${layer}/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
}

function importsOnly(files, forbidden, message) {
  return {
    files: [files],
    rules: { 'no-restricted-imports': ['error', { patterns: [{ regex: forbidden, message }] }] },
  };
}

export default defineConfig(
  { ignores: ['dist', '.cache'] },
  js.configs.recommended,
  ts.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['sample/public/*.js'], languageOptions: { globals: globals.browser } },
  {
    files: ['lib/**/*.ts', 'sample/**/*.ts'],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { local: { rules: { 'no-import-cycle': noImportCycle } } },
    rules: {
      'local/no-import-cycle': 'error',
      // One step to a line.
      'no-sequences': ['error', { allowInParentheses: false }],
      'no-nested-ternary': 'error',
      'no-multi-assign': 'error',
      'one-var': ['error', 'never'],
      'no-restricted-syntax': ['error', TUPLE_ASSIGNMENT, CHANGE_IN_EXPRESSION],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
  { files: ['**/*.cjs'], rules: { '@typescript-eslint/no-require-imports': 'off' } },
  LAYERS.map(layerRules),
  importsOnly(
    `lib/{${ADD_ONS}}/*.ts`,
    '^\\.\\./(?!index\\.js$)|^\\./page/',
    "An add-on uses only the package's public index.",
  ),
  importsOnly('lib/dashboard/page/*.ts', '^(?!\\./|\\.\\./protocol\\.js$|uplot$)', 'The page knows only the protocol.'),
  {
    files: ['lib/**/*.ts'],
    ignores: [
      ...[...LAYERS, ...ADD_ONS].map((layer) => `lib/${layer}/**`),
      'lib/{index,limits,rate-limit.module,swagger}.ts',
    ],
    rules: {
      'no-restricted-syntax': ['error', { selector: 'Program', message: 'Put this file in one of the layers.' }],
    },
  },
);
