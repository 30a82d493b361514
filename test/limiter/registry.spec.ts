import { expect, test } from '@jest/globals';
import { tokenBucket } from 'nestjs-buckets';
import { parseDefinition } from '../../lib/config/parse-limit.js';
import { LimitRegistry } from '../../lib/limiter/limit-registry.js';

test('the registry forgets the oldest of 1,000 used names only for a new name', () => {
  const registry = new LimitRegistry();
  const use = (name) => registry.noteUsed(parseDefinition('test', tokenBucket({ name, capacity: 1, rate: 1 })));
  for (let i = 0; i < 1000; i++) use(`limit-${i}`);

  use('limit-500');
  expect(registry.lastUsed('limit-0')).toBeDefined();

  use('another');
  expect(registry.lastUsed('limit-0')).toBeUndefined();
  expect(registry.lastUsed('limit-1')).toBeDefined();
});
