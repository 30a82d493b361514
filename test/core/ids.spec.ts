import { expect, test } from '@jest/globals';
import { ipKey } from 'nestjs-buckets';
import { Callers } from '../../lib/core/callers.js';

const KEYS = ['10.0.0.1', ipKey('10.0.0.1'), ipKey('2001:db8::1'), 'x'.repeat(100), 7, '日本', '\ud800', '\ud801', '{'];

test.each([true, false])('a caller is the same whether the cache is empty, full or renewed (hashed: %s)', (hashed) => {
  const callers = new Callers(56, hashed);
  const expected = KEYS.map((key) => new Callers(56, hashed).of(key));
  expect(new Set(expected).size).toBe(KEYS.length);
  for (let i = 0; i <= 210_000; i++) {
    if (i % 30_000 === 0) expect(KEYS.map((key) => callers.of(key))).toEqual(expected);
    // With a brace, because in memory other short keys do not go through the cache.
    callers.of(`{flood ${i}`);
  }
});

test('in memory, no key can imitate an address or a digest', () => {
  const callers = new Callers(56, false);
  for (const caller of [ipKey('10.0.0.1'), 'x'.repeat(100), '{'].map((key) => callers.of(key)!)) {
    expect([caller, caller.slice(1), caller.slice(2)].map((key) => callers.of(key))).not.toContain(caller);
  }
});
