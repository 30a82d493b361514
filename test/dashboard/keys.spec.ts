import { expect, test } from '@jest/globals';
import { startDashboard } from '../support/dashboard.js';

const start = (normalizeKey) => startDashboard({ dashboard: { normalizeKey } });

test('with normalizeKey, any spelling finds and resets a customer, and the audit log has the key', async () => {
  const changes: any[] = [];
  const dashboard = { normalizeKey: (typed) => typed.toLowerCase(), onChange: (change) => changes.push(change) };
  const { call, limiter } = await startDashboard({ dashboard });
  await limiter.consume('calls', 'ann', 3);

  expect(await call('inspect', { key: 'Ann' })).toContainEqual(expect.objectContaining({ name: 'calls', used: 3 }));
  expect(await call('reset', { name: 'calls', key: 'ANN' })).toEqual({ found: true });
  expect(changes).toMatchObject([{ action: 'reset', key: 'ann' }]);
});

test('an IP address stays as it is', async () => {
  const { call, limiter } = await start((typed) => typed.replaceAll('.', ''));
  await limiter.consume('calls', '203.0.113.9');
  expect(await call('reset', { name: 'calls', key: '203.0.113.9' })).toEqual({ found: true });
});

test.each([undefined, ''])('if normalizeKey gives %p, nothing is changed', async (key) => {
  const { call, limiter } = await start(() => key);
  await expect(call('override')).rejects.toThrow('"normalizeKey" gave no key');
  expect(limiter.overrides()).toEqual([]);
});
