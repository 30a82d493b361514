import base from '../../jest.config.js';

export default {
  ...base,
  rootDir: '../..',
  roots: ['<rootDir>/test/processes'],
  testPathIgnorePatterns: [],
  // These tests wait in real time, so they all run at once.
  maxConcurrency: 20,
  testTimeout: 120_000,
};
