import { availableParallelism } from 'node:os';

function project(displayName, folders, more = {}) {
  return {
    displayName,
    roots: folders.map((folder) => `<rootDir>/test/${folder}`),
    testRegex: '\\.spec\\.ts$',
    extensionsToTreatAsEsm: ['.ts'],
    transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: { module: 'esnext', moduleResolution: 'bundler' } }] },
    moduleNameMapper: {
      '^nestjs-buckets$': '<rootDir>/lib/index.ts',
      '^nestjs-buckets/(\\w+)$': '<rootDir>/lib/$1/index.ts',
      '/page-bundle\\.js$': '<rootDir>/dist/esm/dashboard/page-bundle.js',
      '^(\\.{1,2}/.*)\\.js$': '$1',
    },
    globalSetup: '<rootDir>/test/support/global-setup.mjs',
    ...more,
  };
}

/** These folders test what depends on Nest's version, so they run on each. */
const WITH_AN_APP = ['transport', 'guard', 'config', 'overload', 'recipes'];
const WITHOUT_AN_APP = ['limiter', 'store', 'kinds', 'core', 'property'];

const NEST_11 = {
  globalSetup: '<rootDir>/test/nest11/global-setup.js',
  resolver: '<rootDir>/test/nest11/resolver.js',
  setupFilesAfterEnv: ['<rootDir>/test/nest11/check-versions.ts'],
};

export default {
  // The tests mostly wait for servers, so even two cores can run two files at once.
  maxWorkers: Math.max(2, availableParallelism() - 1),
  maxConcurrency: 20,
  testTimeout: 30_000,
  projects: [
    project('main', [...WITH_AN_APP, ...WITHOUT_AN_APP]),
    project('servers', ['servers']),
    project('dashboard', ['dashboard']),
    project('differential', ['differential']),
    project('faults', ['faults']),
    project('processes', ['processes']),
    project('brokers', ['brokers'], { globalSetup: '<rootDir>/test/brokers/global-setup.mjs' }),
    project('brokers11', ['brokers'], NEST_11),
    project('nest11', [...WITH_AN_APP, 'dashboard'], {
      ...NEST_11,
      // The packages that users migrate from, and those of some recipes, are installed for Nest 12 alone.
      testPathIgnorePatterns: ['/(migration|recipes|bullmq|provider)\\.spec\\.ts$'],
    }),
  ],
};
