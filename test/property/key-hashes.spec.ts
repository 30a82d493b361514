import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { expiryFor, possibleExpiries } from '../../lib/store/redis/key-hashes.js';
import { seeded } from '../support/seed.js';

const times = fc.double({ min: 0, max: 4e12, noNaN: true });
/** From 10 s to about 300 years, with every order of size. */
const needs = fc.double({ min: 4, max: 13, noNaN: true }).map((exponent) => 10 ** exponent);
const parts = fc.integer({ min: 0, max: 1000 }).map((thousandths) => thousandths / 1000);

test('a shown key can be found for as long as it is needed, and is gone in three times that', () => {
  const property = fc.property(times, needs, parts, (now, neededMs, part) => {
    const expiry = expiryFor(now, neededMs);
    expect(expiry).toBeGreaterThanOrEqual(now + neededMs);
    expect(expiry).toBeLessThan(now + 3 * neededMs);

    const later = Math.min(expiry, now + part * (expiry - now));
    expect(possibleExpiries(later)).toContain(expiry);
    expect(possibleExpiries(later).length).toBeLessThanOrEqual(32);
  });
  fc.assert(property, seeded(2000));
});
