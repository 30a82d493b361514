import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

/** The folders of lib/, from the top. Each may import only from those after it. */
const LAYERS = ['decorators', 'guard', 'transport', 'limiter', 'store', 'config', 'core'];
const ROOT_FILES = ['index', 'rate-limit\\.module', 'swagger'].map((name) => `${name}\\.js$`);
const FORBIDDEN_PACKAGES = { core: '^(@nestjs|ioredis|rxjs)', store: '^@nestjs' };

function layerRules(layer, depth) {
  const above = [...LAYERS.slice(0, depth).map((folder) => `${folder}/`), ...ROOT_FILES];
  const patterns = [
    {
      regex: `^(\\.\\./)+(${above.join('|')})|^nestjs-buckets`,
      message: `${layer}/ imports only from the layers below it.`,
    },
  ];
  if (layer in FORBIDDEN_PACKAGES)
    patterns.push({ regex: FORBIDDEN_PACKAGES[layer], message: `${layer}/ does not use it.` });
  return { files: [`lib/${layer}/**`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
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
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-floating-promises': 'error',
    },
  },
  { files: ['test/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
  LAYERS.map(layerRules),
  {
    files: ['lib/**/*.ts'],
    ignores: [...LAYERS.map((layer) => `lib/${layer}/**`), 'lib/{index,rate-limit.module,swagger}.ts'],
    rules: {
      'no-restricted-syntax': ['error', { selector: 'Program', message: 'Put this file in one of the layers.' }],
    },
  },
);
