import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { IANAZone } from 'luxon';
import { quota } from 'nestjs-buckets';
import { Calendar, type Period } from '../../lib/kinds/quota/calendar.js';
import { Zone } from '../../lib/kinds/quota/zone.js';

const at = Date.parse;
const HOUR = 3_600_000;

afterEach(() => void jest.restoreAllMocks());

describe('a period', () => {
  // prettier-ignore
  test.each<[string, Period, string, string | undefined, string[]]>([
    ['days of 23 hours', 'day', 'Europe/Berlin', undefined, ['2026-03-28T00:00+01:00', '2026-03-29T00:00+01:00', '2026-03-30T00:00+02:00']],
    ['days of 25 hours', 'day', 'Europe/Berlin', undefined, ['2026-10-25T00:00+02:00', '2026-10-26T00:00+01:00', '2026-10-27T00:00+01:00']],
    ['a day with no midnight', 'day', 'America/Santiago', undefined, ['2026-09-05T00:00-04:00', '2026-09-06T01:00-03:00', '2026-09-07T00:00-03:00']],
    ['a day whose last hour repeats', 'day', 'America/Santiago', undefined, ['2026-04-04T00:00-03:00', '2026-04-05T00:00-04:00']],
    ['a day with two midnights', 'day', 'America/Havana', undefined, ['2026-10-31T00:00-04:00', '2026-11-01T00:00-04:00', '2026-11-02T00:00-05:00']],
    ['a month with two midnights', 'month', 'America/Havana', undefined, ['2026-10-01T00:00-04:00', '2026-11-01T00:00-04:00', '2026-12-01T00:00-05:00']],
    ['an hour that repeats', 'hour', 'Europe/Berlin', undefined, ['2026-10-25T02:00+02:00', '2026-10-25T02:00+01:00', '2026-10-25T03:00+01:00']],
    ['hours at 45 minutes from UTC', 'hour', 'Asia/Kathmandu', undefined, ['2026-05-01T09:00+05:45', '2026-05-01T10:00+05:45']],
    ['hours west of UTC', 'hour', 'America/St_Johns', undefined, ['2026-03-08T01:00-03:30', '2026-03-08T03:00-02:30', '2026-03-08T04:00-02:30']],
    ['clocks that change at 3:45', 'hour', 'Pacific/Chatham', undefined, ['2026-04-05T03:00+13:45', '2026-04-05T03:00+12:45', '2026-04-05T04:00+12:45']],
    ['clocks that go back half an hour', 'hour', 'Australia/Lord_Howe', undefined, ['2026-04-05T01:00+11:00', '2026-04-05T02:00+10:30', '2026-04-05T03:00+10:30']],
    ['clocks that go forward half an hour', 'hour', 'Australia/Lord_Howe', undefined, ['2026-10-04T01:00+10:30', '2026-10-04T02:30+11:00', '2026-10-04T03:00+11:00']],
    ['minutes as clocks go back', 'minute', 'Europe/Berlin', undefined, ['2026-10-25T02:59+02:00', '2026-10-25T02:00+01:00', '2026-10-25T02:01+01:00']],
    ['weeks from Monday', 'week', 'UTC+5:30', undefined, ['2026-12-28T00:00+05:30', '2027-01-04T00:00+05:30']],
    ['years', 'year', 'Pacific/Kiritimati', undefined, ['2027-01-01T00:00+14:00', '2028-01-01T00:00+14:00', '2029-01-01T00:00+14:00']],
    ['the 31st', 'month', 'UTC', '2025-08-31T09:30Z', ['2026-01-31T09:30Z', '2026-02-28T09:30Z', '2026-03-31T09:30Z', '2026-04-30T09:30Z', '2026-05-31T09:30Z']],
    ['the 30th, in a leap year', 'month', 'UTC', '2026-01-30T00:00Z', ['2028-01-30T00:00Z', '2028-02-29T00:00Z', '2028-03-30T00:00Z']],
    ['the 29th, before the anchor', 'month', 'UTC', '2030-01-29T00:00Z', ['2027-01-29T00:00Z', '2027-02-28T00:00Z', '2027-03-29T00:00Z']],
    ['a leap day', 'year', 'UTC', '2024-02-29T00:00Z', ['2026-02-28T00:00Z', '2027-02-28T00:00Z', '2028-02-29T00:00Z']],
    ['the 31st in a zone where UTC has the 30th', 'month', 'Asia/Tokyo', '2026-01-30T16:00Z', ['2026-02-28T01:00+09:00', '2026-03-31T01:00+09:00']],
    ['an anchor at a time that one day skips', 'day', 'Europe/Berlin', '2026-01-01T02:30+01:00', ['2026-03-28T02:30+01:00', '2026-03-29T03:30+02:00', '2026-03-30T02:30+02:00']],
    ['an anchor within the hour', 'hour', 'Europe/Berlin', '2026-01-01T00:20Z', ['2026-10-25T00:20Z', '2026-10-25T01:20Z']],
  ])('%s', (_, period, zone, anchor, starts) => {
    const create = () => new Calendar(period, new Zone(zone), anchor === undefined ? undefined : at(anchor));
    const used = create();
    starts.slice(1).forEach((text, i) => {
      const [start, end] = [at(starts[i]), at(text)];
      for (const time of [start, start + 1, start + 1.25 * HOUR, (start + end) / 2, end - 1, end - 0.001]) {
        if (time >= end) continue;
        // Processes must agree, whatever each has worked out before.
        for (const calendar of [create(), used]) {
          expect([time, calendar.endAfter(time), calendar.lengthAt(time)]).toEqual([time, end, end - start]);
        }
      }
    });
  });
});

test('most decisions need no date arithmetic', () => {
  const calendar = new Calendar('day', new Zone('Europe/Berlin'), undefined);
  const start = at('2026-05-01T00:00+02:00');
  const offset = jest.spyOn(IANAZone.prototype, 'offset');
  calendar.boundsAt(start - 30_000);
  expect(offset).toHaveBeenCalled();
  offset.mockClear();
  for (let ms = 0; ms < 30_000; ms += 100) {
    calendar.boundsAt(start + ms - 30_000);
    calendar.endAfter(start + ms);
  }
  expect(offset).not.toHaveBeenCalled();
});

describe("a quota's options", () => {
  const define = (options) => () => quota({ name: 'q', capacity: 1, per: 'day', ...options });

  test.each(['1 Month', '1d', 'week', '1h', '60s', ' Year '])('per may be %j', (per) => {
    expect(define({ per })).not.toThrow();
  });

  test.each([
    [{ per: '30d' }, /"per".*sliding window/s],
    [{ per: '2 months' }, /"per".*sliding window/s],
    [{ per: '1M' }, /minutes or months/],
    [{ per: undefined }, /"per"/],
    [{ per: 86_400_000 }, /"per"/],
    [{ timeZone: 'Berlin' }, /"timeZone".*IANA/s],
    [{ timeZone: 'local' }, /"timeZone"/],
    [{ timeZone: 'UTC+99' }, /"timeZone"/],
    [{ timeZone: 2 }, /"timeZone"/],
    [{ anchor: '2026-02-30' }, /"anchor"/],
    [{ anchor: '31/01/2026' }, /"anchor"/],
    [{ anchor: new Date(NaN) }, /"anchor"/],
    [{ anchor: 1_767_225_600 }, /"anchor"/],
    [{ rate: 1 }, /rate/],
  ])('%j is an error', (options, message) => {
    expect(define(options)).toThrow(message);
  });

  test.each(['2026-01-31', '2026-01-31 09:30:00', '2026-01-31 09:30:00.123456+00', new Date(0), null])(
    'anchor may be %j',
    (anchor) => {
      expect(define({ anchor })).not.toThrow();
    },
  );
});
