import { expect, test } from '@jest/globals';
import { describeLimit, describeOverride } from '../../lib/dashboard/page/describe.js';
import { formatEnd, formatSpan, formatTime } from '../../lib/dashboard/page/format.js';
import { verdictOn } from '../../lib/dashboard/page/verdict.js';

const NOW = Date.UTC(2030, 0, 15, 12);
const HOUR = 3_600_000;
const quota = { name: 'calls', kind: 'quota', capacity: 100, per: 'month', dryRun: false };
const bucket = { name: 'api', kind: 'token', capacity: 20, rate: 5, per: '1s' };

const finding = (fields) => {
  const usual = { name: 'calls', limit: quota, used: 100, capacity: 100, blockedMs: 0, overrides: [] };
  return { ...usual, allowed: false, reason: 'exhausted', retryAfterMs: 2 * HOUR, ...fields };
};
const verdict = (...findings) => verdictOn('ann', findings.map(finding), NOW);
const inTwoHours = formatEnd(2 * HOUR, NOW);
const shut = { reason: 'too-costly', capacity: 0, retryAfterMs: Infinity };
const costly = (largestCost, remaining) => ({
  allowed: true,
  limit: { ...quota, largestCost },
  used: 100 - remaining,
  remaining,
});

test.each([
  [{}, `Ann is refused by the “calls” limit until ${inTwoHours}, because they have used 100 of 100.`, 'override'],
  [{ reason: 'blocked', blockedMs: 2 * HOUR }, `Ann is blocked by the “calls” limit until ${inTwoHours}.`, 'unblock'],
  [{ handler: 'Shop.buy' }, 'the “calls” limit on Shop.buy until', 'override'],
  [{ limit: { kind: 'concurrency' } }, 'until one of their requests ends, because they have 100 of 100', 'override'],
  [{ ...shut, override: { id: 'x' } }, 'until the limit is changed, because a custom limit', 'clearOverride'],
  [{ ...shut, override: {} }, 'because a custom limit', 'override'],
  [shut, 'because one request needs more than they are allowed', 'override'],
  [{ reason: 'unavailable', degraded: true }, 'until Redis is back', undefined],
  [{ limit: { ...quota, dryRun: true } }, 'Ann is not refused by any limit right now.', undefined],
  [{ allowed: undefined, capacity: undefined, used: 40 }, 'is refused if their plan allows no more', undefined],
  [{ allowed: true, used: 0 }, 'Ann has no recent use', undefined],
  [{ degraded: true, used: 50 }, 'because they have used all that one server allows', undefined],
  [costly(4, 3), 'Ann has 3 of 100 left in the “calls” limit, so a request that needs more', 'override'],
  [costly(Infinity, 40), 'Ann has 40 of 100 left', 'override'],
  [costly(4, 4), 'is not refused', undefined],
  [{ ...costly(4, 3), soft: true }, 'is not refused', undefined],
])('the verdict on %j', (fields, sentence, remedy) => {
  expect(verdict(fields).sentence).toContain(sentence);
  expect(verdict(fields).remedy).toBe(remedy);
});

test('a customer with no use is told of a request that can never fit', () => {
  expect(verdict(costly(Infinity, 100)).cautions).toContainEqual(expect.stringContaining('needs more than 100 of'));
});

test('the spelling is not doubted after a reset', () => {
  const { tone, cautions } = verdictOn('ann', [finding({ allowed: true, used: 0 })], NOW, true);
  expect([tone, cautions.join()]).toEqual(['fine', expect.not.stringContaining('spelling')]);
});

test('the sentence is about the refusal that lasts longest, and the others are named', () => {
  const { sentence, cautions } = verdict({ name: 'api' }, { retryAfterMs: Infinity }, { allowed: true, name: 'other' });
  expect([sentence, cautions]).toEqual([expect.stringContaining('“calls”'), [expect.stringContaining('“api”')]]);
});

test.each([
  [true, []],
  [false, [expect.stringContaining('Unblocking alone will not help')]],
  [undefined, [expect.stringContaining('Their plan is not known')]],
])('a block where hasRoom is %s', (hasRoom, cautions) => {
  expect(verdict({ reason: 'blocked', blockedMs: HOUR, hasRoom }).cautions).toEqual(cautions);
});

test('an end is rounded up to the minute, and a delay in the answer does not move it', () => {
  expect(formatEnd(2 * HOUR - 40_000, NOW)).toBe(`${formatTime(NOW + 2 * HOUR, NOW)} (in 2 hours)`);
  expect(formatEnd(2 * HOUR, NOW + 300)).toBe(inTwoHours);
  expect([1, 80_000, 100_000, 30 * HOUR, 72 * HOUR].map(formatSpan)).toEqual([
    '1 second',
    '80 seconds',
    '2 minutes',
    '30 hours',
    '3 days',
  ]);
});

test.each([
  [quota, '100 each month'],
  [bucket, '20 at once, then 5 every second'],
  [{ kind: 'window', capacity: 5, per: '15m' }, '5 in any 15 minutes'],
  [{ kind: 'concurrency', capacity: 2 }, '2 running at the same time'],
])('the limit %j', (limit: any, words) => expect(describeLimit(limit)).toBe(words));

test.each([
  [{ capacity: 500 }, quota, 'Up to 500 per month'],
  [{ capacity: 50, rate: 10 }, bucket, 'Up to 50, 10 more every second'],
  [{ capacity: 50 }, bucket, 'Up to 50'],
  [{ scale: 0.5 }, bucket, '50% of the usual limit'],
  [{ capacity: Infinity }, bucket, 'No limit'],
  [{ capacity: 0 }, undefined, 'Refuse everything'],
])('the override %j', (override: any, limit: any, words) => expect(describeOverride(override, limit)).toBe(words));
