import base from '../../jest.config.js';

export default {
  ...base,
  rootDir: '../..',
  roots: ['<rootDir>/test/brokers'],
  testPathIgnorePatterns: [],
  globalSetup: '<rootDir>/test/brokers/global-setup.mjs',
  // RabbitMQ is slow to boot on a busy machine.
  testTimeout: 120_000,
};
