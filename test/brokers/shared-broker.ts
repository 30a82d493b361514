import { afterAll, beforeAll } from '@jest/globals';

/** One server for the tests of a `describe`. */
export function sharedBroker(startBroker) {
  const broker: any = {};
  beforeAll(async () => void Object.assign(broker, await startBroker()));
  afterAll(() => broker.stop?.());
  return broker;
}
