import { DAY_MS, type Zone } from './zone.js';

const [MINUTE_MS, HOUR_MS] = [60_000, 3_600_000];

/** `longestMs` leaves room for a change of the zone's clocks, and for Redis's clock to step back a little. */
const PERIODS = {
  minute: { averageMs: MINUTE_MS, longestMs: 2 * MINUTE_MS },
  hour: { averageMs: HOUR_MS, longestMs: 2 * HOUR_MS },
  day: { averageMs: DAY_MS, longestMs: DAY_MS + 3 * HOUR_MS },
  week: { averageMs: 7 * DAY_MS, longestMs: 7 * DAY_MS + 3 * HOUR_MS },
  month: { averageMs: 30.436875 * DAY_MS, longestMs: 31 * DAY_MS + 3 * HOUR_MS },
  year: { averageMs: 365.2425 * DAY_MS, longestMs: 366 * DAY_MS + 3 * HOUR_MS },
};
export type Period = keyof typeof PERIODS;

/** A Monday that is also the first day of a year, so every kind of period starts then. */
const ORIGIN = Date.UTC(2001, 0, 1);

/** Says when a quota's periods end. It is cheap to make, because every caller may have an anchor of their own. */
export class Calendar {
  readonly longestMs: number;
  /** The start of one period, then the ends of it and the next two. */
  private bounds: readonly number[] = [];

  /** @param anchor A moment at which some period starts. Without it, periods follow the calendar. */
  constructor(
    readonly period: Period,
    readonly zone: Zone,
    readonly anchor: number | undefined,
  ) {
    this.longestMs = PERIODS[period].longestMs;
  }

  /** The end of the period that `time` is in. */
  endAfter(time: number): number {
    const index = this.indexAfter(time, 3);
    return this.bounds[index];
  }

  lengthAt(time: number): number {
    const index = this.indexAfter(time, 3);
    return this.bounds[index] - this.bounds[index - 1];
  }

  /** The start of the period that `time` is in, and the ends of it and the next two. */
  boundsAt(time: number): readonly number[] {
    this.indexAfter(time, 1);
    return this.bounds;
  }

  private indexAfter(time: number, lastIndex: number): number {
    if (!(this.bounds[0] <= time && time < this.bounds[lastIndex])) this.bounds = this.boundsAround(time);
    let index = 1;
    while (this.bounds[index] <= time) index++;
    return index;
  }

  /** Periods are numbered from a fixed start, so all processes agree on them, whatever time each one asks about. */
  private boundsAround(time: number): number[] {
    let number = Math.floor((time - (this.anchor ?? ORIGIN)) / PERIODS[this.period].averageMs);
    while (this.startOf(number) > time) number--;
    while (this.startOf(number + 1) <= time) number++;
    return [0, 1, 2, 3].map((offset) => this.startOf(number + offset));
  }

  private startOf(number: number): number {
    const { period, anchor, zone } = this;
    const { averageMs } = PERIODS[period];
    if (period === 'minute' || period === 'hour') {
      const time = (anchor ?? ORIGIN) + number * averageMs;
      // Clocks can repeat or skip an hour, so we take the next full hour that they show.
      return anchor === undefined ? time + ((averageMs - (zone.offsetAt(time) % averageMs)) % averageMs) : time;
    }
    const first = anchor === undefined ? ORIGIN : anchor + zone.offsetAt(anchor);
    if (period === 'day' || period === 'week') return zone.timeShowing(first + number * averageMs);
    return zone.timeShowing(addMonths(first, period === 'year' ? 12 * number : number));
  }
}

/** From the 31st, that is the last day of a shorter month. */
function addMonths(time: number, months: number): number {
  const date = new Date(time);
  const day = date.getUTCDate();
  date.setUTCMonth(date.getUTCMonth() + months + 1, 0);
  return date.setUTCDate(Math.min(day, date.getUTCDate()));
}
