import { expect, test } from '@jest/globals';
import { Ids, ipKey, limitTag, relatedId } from '../../lib/core/key.js';

test.each([true, false])('an id is the same whether the cache is empty, full or renewed (hashed: %s)', (hashed) => {
  const ids = new Ids(56, hashed);
  const keys = ['10.0.0.1', ipKey('10.0.0.1'), ipKey('2001:db8::1'), 'x'.repeat(100), 7, '日本', '月本'];
  const all = (from) => keys.flatMap((key) => ['one', 'two'].map((tag) => from().of(tag, key)));
  const expected = all(() => new Ids(56, hashed));
  expect(new Set(expected).size).toBe(14);
  for (let i = 0; i < 210_000; i++) {
    if (i % 30_000 === 0) expect(all(() => ids)).toEqual(expected);
    // With a brace, because in memory other short keys do not go through the cache.
    ids.of('one', `{flood ${i}`);
  }
  expect(all(() => ids)).toEqual(expected);
});

test('in memory, no key can imitate an address, a digest, or a related id', () => {
  const ids = new Ids(56, false);
  const tag = limitTag('login');
  const address = ids.of(tag, ipKey('10.0.0.1'));
  const taken = [address, ids.of(tag, 'x'.repeat(100)), ids.of(tag, '{'), relatedId(ids.of(tag, 'anna'), 'rejections')];
  for (const id of taken) {
    const imitations = [id, id.slice(0, -tag.length), id.replace(tag, '')];
    expect(imitations.map((key) => ids.of(tag, key))).not.toContain(id);
  }
});
