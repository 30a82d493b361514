import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import ts from 'typescript-eslint';

const forbidImports = (folder, regex, message) => ({
  files: [`lib/${folder}/**`],
  rules: { 'no-restricted-imports': ['error', { patterns: [{ regex, message }] }] },
});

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
  // Imports run one way: decorators, guard, transport, store, bucket.
  forbidImports('bucket', '^(\\.\\./|@nestjs|ioredis)', 'bucket/ is plain arithmetic, and imports no other layer.'),
  forbidImports(
    'store',
    '^@nestjs|\\.\\./(rate-limit|limit|guard|transport|decorators)',
    'store/ sits on bucket/ alone.',
  ),
  forbidImports('transport', '\\.\\./(store|guard|decorators|limiter)', 'transport/ sits below the guard.'),
  forbidImports('guard', '\\.\\./(store|decorators)', 'guard/ sits below the decorators, and above the limiter.'),
);
