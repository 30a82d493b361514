import { describe, expect, test } from '@jest/globals';
import { leakyBucket, ManualClock, tokenBucket } from 'nestjs-buckets';
import { readModuleOptions } from '../../lib/config/module-options.js';
import { parseDefinition } from '../../lib/config/parse-limit.js';

const base = { name: 'api', capacity: 100, rate: 10 };
const ruleOf = (options) => parseDefinition('test', leakyBucket({ ...base, ...options })).rule;

describe('a limit', () => {
  test('is frozen, with its numbers as numbers', () => {
    const limit = tokenBucket({ name: 'api', capacity: '100', rate: '2.5' });
    expect(limit).toEqual({ kind: 'token', name: 'api', capacity: 100, rate: 2.5, per: '1s' });
    expect(Object.isFrozen(limit)).toBe(true);
  });

  test.each([
    [{ capacity: '100', per: '1 Minute' }, { per: '1m' }],
    [{ capacity: ' 100\r\n', rate: '1e1', per: ' 1 SECOND ' }, {}],
    [
      { capacity: '1_000', rate: 10n, per: 'hour' },
      { capacity: 1000, per: '60 mins' },
    ],
    [
      { per: '1.1s', maxWait: '.5 min', immediate: '2' },
      { per: '1100ms', immediate: 2 },
    ],
    [{ dryRun: 'FALSE', blockFor: undefined, name: ' api ' }, {}],
    [{ dryRun: '1' }, { dryRun: true }],
  ])('reads %p as %p', (typed, clean) => {
    expect(ruleOf(typed)).toEqual(ruleOf(clean));
  });

  test.each([
    [{ per: 60 }, /"per" is 60\. A bare number has no unit: write '60s'/],
    [{ per: '60' }, /"per" is '60'\. A bare number/],
    [{ per: '1M' }, /"per" .* minutes or months/],
    [{ per: '1 month' }, /"per" .* '30d'/],
    [{ per: '1h or 30m' }, /"per" .* one number and a unit/],
    [{ per: '' }, /"per" is ''/],
    [{ per: '0s' }, /"per" .* above 0/],
    [{ blockFor: '-1s' }, /"blockFor"/],
    [{ rate: 0 }, /"rate" is 0\. Give a number above 0/],
    [{ rate: undefined }, /"rate" is undefined/],
    [{ capacity: NaN }, /"capacity" is NaN/],
    [{ capacity: Infinity }, /"capacity" is Infinity/],
    [{ capacity: 1e300 }, /"capacity" .* below 2\^53/],
    [{ capacity: '1,000' }, /"capacity" is '1,000'/],
    [{ capacity: '' }, /"capacity" is ''/],
    [{ capacity: [5] }, /"capacity"/],
    [{ capcity: 5 }, /"capcity" is not an option\. Use one of: capacity/],
    [{ immediate: 101 }, /"immediate" .* from 1 to capacity/],
    [{ cost: -1 }, /"cost" is -1/],
    [{ key: 'user.id' }, /"key" .* Give a function/],
    [{ count: 'errors' }, /"count" .* 'all', 'failures', 'successes'/],
    [{ name: undefined }, /"name" is undefined/],
  ])('rejects %p', (options: any, message) => {
    expect(() => leakyBucket({ ...base, ...options })).toThrow(message);
  });

  test("of one kind takes neither the other's options nor its limits", () => {
    expect(() => tokenBucket({ ...base, maxWait: '1s' } as any)).toThrow(
      'tokenBucket("api"): "maxWait" is not an option',
    );
    expect(() => tokenBucket(leakyBucket(base))).toThrow('Give a token bucket');
  });
});

describe('the module', () => {
  test('reads options as they come from the environment', () => {
    const typed: any = { globalGuard: 'false', instances: '3', timeout: '1 s', headers: 'False', onOutage: ' ALLOW' };
    expect(readModuleOptions({ ...typed, clock: new ManualClock() })).toMatchObject({
      globalGuard: false,
      instances: 3,
      timeoutMs: 1000,
      headers: false,
      onOutage: 'allow',
      redis: undefined,
    });
  });

  test.each([
    [{ redis: undefined }, /"redis" is empty.* leave the option out/],
    [{ redis: ' ' }, /"redis" is empty/],
    [{ redis: {} }, /"redis" has no host/],
    [{ redis: { host: undefined, port: 6379 } }, /"redis" has no host/],
    [{ redis: { host: 'cache', port: NaN } }, /"redis" has a port/],
    [{ redis: { url: 'redis://cache' } }, /"redis" has a "url"/],
    [{ redis: 'redis://undefined:6379' }, /"redis" is not a URL/],
    [{ redis: 'http://cache' }, /"redis" has the scheme http:/],
    [{ redis: { socket: { host: 'cache' } } }, /"redis" has the option "socket"/],
    [{ redis: { connection: { host: 'cache' } } }, /"redis" has the option "connection"/],
    [{ redis: { rootNodes: [{ url: 'redis://cache' }] } }, /"redis" has the option "rootNodes"/],
    [{ redis: { nodes: [{ host: 'cache' }] } }, /"redis" has the option "nodes"/],
    [{ redis: { addresses: [{ host: 'cache' }] } }, /"redis" has the option "addresses"/],
    [{ redis: { host: 'cache', useTLS: true } }, /"redis" has the option "useTLS"/],
    [{ trustProxy: 0, addressHeader: 'x-real-ip' }, /"addressHeader" .* no effect/],
    [{ redis: { duplicate() {} } }, /client of another library/],
    [{ timeout: 300 }, /"timeout" is 300\. A bare number/],
    [{ instances: 1.5 }, /"instances"/],
    [{ ipv6Subnet: 129 }, /"ipv6Subnet"/],
    [{ prefix: '{app}' }, /"prefix" .* braces/],
    [{ trustProxy: true }, /"trustProxy" .* any client choose/],
    [{ trustProxy: ['10.0.0.0/99'] }, /"trustProxy" .* number of proxies/],
    [{ limits: [base] }, /limits\[0\]: this is not a limit/],
    [{ limits: [{ ...tokenBucket(base), rate: 0 }] }, /limits\[0\]: "rate"/],
    [{ clock: Date }, /"clock"/],
    [{ throttlers: [] }, /"throttlers" is not an option/],
  ])('rejects %p', (options: any, message) => {
    expect(() => readModuleOptions(options)).toThrow(message);
  });

  test.each([
    ['valkey://cache:7000', undefined],
    ['Valkeys://cache:7000', true],
  ])('reads %s', (redis, tls) => {
    const { options }: any = readModuleOptions({ redis }).redis;
    expect([options.host, options.port, options.tls && true]).toEqual(['cache', 7000, tls]);
  });

  test('does not show the password of a URL that it rejects', () => {
    expect(() => readModuleOptions({ redis: 'redis://:hun/ter2@cache' })).toThrow(/^(?!.*ter2).*Percent-encode/);
  });
});
