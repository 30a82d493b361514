import { jest } from '@jest/globals';
import { quota, slidingWindow, tokenBucket } from 'nestjs-buckets';
import { FallbackStore } from '../../lib/store/outage/fallback.store.js';
import { cleanUp } from './harness.js';

export const TOLERANT = { name: 'api', capacity: 1000, tolerance: 0.1 };
/** Nothing drains from these during a test. */
export const bucket = tokenBucket({ ...TOLERANT, rate: 1, per: '1d' });
export const KINDS = [
  bucket,
  slidingWindow({ ...TOLERANT, per: '1d' }),
  quota({ ...TOLERANT, per: 'year', anchor: new Date(Date.now() - 60_000) }),
];

/** Returns a function that says how many takes have waited for Redis since this call. */
export function countExactTakes() {
  const sent = jest.spyOn(FallbackStore.prototype, 'apply');
  cleanUp(() => sent.mockRestore());
  return () => sent.mock.calls.flatMap(([operations]) => operations).filter(({ type }) => type === 'take').length;
}
