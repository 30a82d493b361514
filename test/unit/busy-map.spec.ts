import { expect, test } from '@jest/globals';
import { BusyMap } from '../../lib/core/busy-map.js';

test('it keeps its entries, in order, however many others come and go', () => {
  const map = new BusyMap<number, string>();
  for (let i = 0; i < 50_000; i++) {
    map.set(i, `value ${i}`);
    if (i % 20_000 !== 0) map.delete(i);
  }
  expect([map.size, map.get(20_000), map.get(1)]).toEqual([3, 'value 20000', undefined]);
  expect(map.values()).toEqual(['value 0', 'value 20000', 'value 40000']);
});
