import { expect, test } from '@jest/globals';
import { readShedLoad } from '../../lib/config/shed-load.js';
import { Settings } from '../../lib/core/settings.js';

test.each([0, '0', '0s', Infinity, 'Infinity'])('a shedLoad.maxWait of %p is told both bounds', (maxWait) => {
  const settings = new Settings('test', { shedLoad: { maxWait } });
  expect(() => readShedLoad(settings)).toThrow('Give a duration above 0 and below Infinity');
});
