import base from '../../jest.config.js';

export default {
  ...base,
  rootDir: '../..',
  roots: ['<rootDir>/test/e2e'],
  // The sample and the packages that users migrate from are installed for Nest 12 alone.
  testPathIgnorePatterns: ['/(sample|migration)\\.spec\\.ts$'],
  globalSetup: '<rootDir>/test/nest11/global-setup.js',
  resolver: '<rootDir>/test/nest11/resolver.js',
  setupFilesAfterEnv: ['<rootDir>/test/nest11/check-versions.ts'],
};
