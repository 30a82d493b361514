import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { IdIndex } from '../../lib/core/id-index.js';
import { packed } from '../../lib/core/packed-id.js';

/** Few letters and lengths, so that ids often match, or nearly do. */
const text = fc
  .tuple(fc.constantFrom(0, 0, 0, 41, 50), fc.array(fc.constantFrom('a', 'b', '\0', 'ÿ', 'š'), { maxLength: 3 }))
  .map(([padding, letters]) => 'x'.repeat(padding) + letters.join(''));

test('the index finds what a Map finds, however the ids were split and whatever was packed before', () => {
  const agrees = (steps) => {
    const [index, rows] = [new IdIndex(), new Map()];
    index.resize(64, 0);
    for (const [head, tail, isJoined] of steps) {
      const id = isJoined ? packed.join(head, tail) : head + tail;
      expect(index.find(id)).toBe(rows.get(id));
      if (!rows.has(id)) index.add(rows.set(id, rows.size).get(id), id);
    }
    for (const [id, row] of rows) expect(index.find(id)).toBe(row);
  };
  const steps = fc.array(fc.tuple(text, text, fc.boolean()), { minLength: 40, maxLength: 60 });
  fc.assert(fc.property(steps, agrees), { seed: 1, numRuns: 300 });
});
