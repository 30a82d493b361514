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

/** To check a zone is slow, and takes memory outside the heap. So each is checked once. */
const zones = new Map<string, Zone>();

export function readPeriod(settings: Settings): Period {
  const text = settings.typed('per');
  if (/^(1 *)?M$/.test(text)) settings.reject('per', "M could be minutes or months: write 'minute' or 'month'.");
  const period = (Object.keys(SPELLINGS) as Period[]).find((name) => SPELLINGS[name].test(text.toLowerCase()));
  const advice = "Give 'minute', 'hour', 'day', 'week', 'month' or 'year'. For another length, use a sliding window.";
  return period ?? settings.reject('per', advice);
}

/** What `settings` leaves out is taken from `base`. A database row may have null for it. */
export function readCalendar(settings: Settings, period: Period, base?: Calendar): Calendar {
  const zone = base && settings.get('timeZone') == null ? base.zone : readZone(settings);
  const anchor = settings.get('anchor') == null ? base?.anchor : readAnchor(settings, zone.name);
  return base && zone === base.zone && anchor === base.anchor ? base : new Calendar(period, zone, anchor);
}

function readZone(settings: Settings): Zone {
  const name = settings.get('timeZone') == null ? 'UTC' : settings.text('timeZone');
  let zone = zones.get(name.toLowerCase());
  if (zone) return zone;
  if (!/^UTC([+-](0?\d|1[0-4])(:[0-5]\d)?)?$/i.test(name) && !Info.isValidIANAZone(name)) {
    settings.reject('timeZone', "Give an IANA name, such as 'Europe/Berlin' or 'UTC'.");
  }
  zones.set(name.toLowerCase(), (zone = new Zone(name)));
  return zone;
}

/** Text without an offset is read in the quota's time zone. Databases write a space in place of the T. */
function readAnchor(settings: Settings, zone: string): number {
  const given = settings.get('anchor');
  const fromText = (text: string): number =>
    /^\d{4}-\d\d-\d\d/.test(text) ? DateTime.fromISO(text.replace(' ', 'T'), { zone }).toMillis() : NaN;
  // A Date from another realm, as under Jest, is no `instanceof Date`.
  const time = types.isDate(given) ? given.getTime() : fromText(settings.typed('anchor'));
  // We cannot count from a date near the end of its range.
  if (Math.abs(time) < 1e14) return time;
  return settings.reject('anchor', "Give a Date, or ISO 8601 text such as '2026-01-31T09:30:00Z'.");
}
