// Reads a quota's `per`, `timeZone` and `anchor`.
import { types } from 'node:util';
import { DateTime, Info } from 'luxon';
import type { Settings } from '../../core/settings.js';
import { Calendar, type Period } from './calendar.js';
import { Zone } from './zone.js';

const SPELLINGS: Record<Period, RegExp> = {
  minute: /^(1 *)?(m|mins?|minutes?)$|^60 *(s|secs?|seconds)$/,
  hour: /^(1 *)?(h|hrs?|hours?)$|^60 *(m|mins?|minutes)$|^hourly$/,
  day: /^(1 *)?(d|days?)$|^24 *(h|hrs?|hours)$|^daily$/,
  week: /^(1 *)?(w|weeks?)$|^7 *(d|days)$|^weekly$/,
  month: /^(1 *)?(mo|months?)$|^monthly$/,
  year: /^(1 *)?(y|yrs?|years?)$|^12 *months$|^yearly$/,
};

/** Such as `UTC`, `UTC+2` or `UTC-03:30`. */
const FIXED_OFFSET = /^UTC([+-](0?\d|1[0-4])(:[0-5]\d)?)?$/i;
const STARTS_WITH_DATE = /^\d{4}-\d\d-\d\d/;
/** About 3,000 years from 1970. We cannot count periods from a time near the end of the range of `Date`. */
const FURTHEST_ANCHOR_MS = 1e14;

/** To check a zone is slow, and takes memory outside the heap. So each is checked once. Names are in lower case. */
const zonesByName = new Map<string, Zone>();

export function readPeriod(settings: Settings): Period {
  const text = settings.typed('per');
  if (/^(1 *)?M$/.test(text)) settings.reject('per', "M could be minutes or months: write 'minute' or 'month'.");

  const periods = Object.keys(SPELLINGS) as Period[];
  const period = periods.find((name) => SPELLINGS[name].test(text.toLowerCase()));
  if (period) return period;

  const advice = "Give 'minute', 'hour', 'day', 'week', 'month' or 'year'. For another length, use a sliding window.";
  return settings.reject('per', advice);
}

/** What `settings` leaves out is taken from `base`. */
export function readCalendar(settings: Settings, period: Period, base?: Calendar): Calendar {
  const zone = base && !settings.hasValue('timeZone') ? base.zone : readZone(settings);
  const anchor = settings.hasValue('anchor') ? readAnchor(settings, zone) : base?.anchor;

  // A calendar remembers its current periods, so we use the same one again if we can.
  if (base && zone === base.zone && anchor === base.anchor) return base;
  return new Calendar(period, zone, anchor);
}

function readZone(settings: Settings): Zone {
  const name = settings.hasValue('timeZone') ? settings.text('timeZone') : 'UTC';
  const known = zonesByName.get(name.toLowerCase());
  if (known) return known;

  const isValid = FIXED_OFFSET.test(name) || Info.isValidIANAZone(name);
  if (!isValid) settings.reject('timeZone', "Give an IANA name, such as 'Europe/Berlin' or 'UTC'.");

  const zone = new Zone(name);
  zonesByName.set(name.toLowerCase(), zone);
  return zone;
}

function readAnchor(settings: Settings, zone: Zone): number {
  const given = settings.get('anchor');
  // A Date from another realm, as under Jest, is no `instanceof Date`.
  const time = types.isDate(given) ? given.getTime() : parseTime(settings.typed('anchor'), zone);

  if (Math.abs(time) < FURTHEST_ANCHOR_MS) return time;
  return settings.reject('anchor', "Give a Date, or ISO 8601 text such as '2026-01-31T09:30:00Z'.");
}

/** NaN if the text is not a date. Text without an offset is read in the quota's time zone. */
function parseTime(text: string, zone: Zone): number {
  if (!STARTS_WITH_DATE.test(text)) return NaN;

  // Databases write a space in place of the T.
  const iso = text.replace(' ', 'T');
  return DateTime.fromISO(iso, { zone: zone.name }).toMillis();
}
