import { DAY_MS, HOUR_MS, MINUTE_MS, type Zone } from './zone.js';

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
  /** The start of one period, then the ends of it and the next two. We keep them, as they are slow to work out. */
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
    this.keepBoundsAround(time);
    return this.bounds[this.indexOfEndAfter(time)];
  }

  /** The length of the period that `time` is in. */
  lengthAt(time: number): number {
    this.keepBoundsAround(time);
    const end = this.indexOfEndAfter(time);
    return this.bounds[end] - this.bounds[end - 1];
  }

  /** The start of the period that `time` is in, and the ends of it and the next two. */
  boundsAt(time: number): readonly number[] {
    const [firstStart, firstEnd] = this.bounds;
    const isInFirstPeriod = firstStart <= time && time < firstEnd;
    if (!isInFirstPeriod) this.bounds = this.boundsFrom(time);
    return this.bounds;
  }

  /** Makes sure that `time` is in one of the periods that we keep. */
  private keepBoundsAround(time: number): void {
    const { bounds } = this;
    const isCovered = bounds.length > 0 && bounds[0] <= time && time < bounds[bounds.length - 1];
    if (!isCovered) this.bounds = this.boundsFrom(time);
  }

  private indexOfEndAfter(time: number): number {
    let index = 1;
    while (this.bounds[index] <= time) index++;
    return index;
  }

  private boundsFrom(time: number): number[] {
    const first = this.numberOfPeriodAt(time);
    return [first, first + 1, first + 2, first + 3].map((number) => this.startOf(number));
  }

  /** Periods are numbered from a fixed start, so all processes agree on them, whatever time each one asks about. */
  private numberOfPeriodAt(time: number): number {
    const elapsedMs = time - (this.anchor ?? ORIGIN);
    // Periods differ in length, so the average gives only a first guess.
    let number = Math.floor(elapsedMs / PERIODS[this.period].averageMs);
    while (this.startOf(number) > time) number--;
    while (this.startOf(number + 1) <= time) number++;
    return number;
  }

  /** When the period with this number starts. */
  private startOf(number: number): number {
    const { period, anchor, zone } = this;
    if (period === 'minute' || period === 'hour') return this.startOfShortPeriod(number);

    // Longer periods start at the same local time each time, so we count in local times.
    const localOrigin = anchor === undefined ? ORIGIN : anchor + zone.offsetAt(anchor);
    if (period === 'month') return zone.timeShowing(addMonths(localOrigin, number));
    if (period === 'year') return zone.timeShowing(addMonths(localOrigin, 12 * number));
    return zone.timeShowing(localOrigin + number * PERIODS[period].averageMs);
  }

  /** Clocks can repeat or skip an hour, so we count minutes and hours in real time. */
  private startOfShortPeriod(number: number): number {
    const lengthMs = PERIODS[this.period].averageMs;
    if (this.anchor !== undefined) return this.anchor + number * lengthMs;

    // We move on to the next full hour that the clocks show. In India, that is 30 minutes after the one in UTC.
    const startInUtc = ORIGIN + number * lengthMs;
    const pastFullMs = this.zone.offsetAt(startInUtc) % lengthMs;
    const untilFullMs = (lengthMs - pastFullMs) % lengthMs;
    return startInUtc + untilFullMs;
  }
}

/** From the 31st, the result is the last day of a shorter month. */
function addMonths(time: number, months: number): number {
  const date = new Date(time);
  const wantedDay = date.getUTCDate();

  // Day 0 of a month is the last day of the month before.
  date.setUTCMonth(date.getUTCMonth() + months + 1, 0);
  const lastDay = date.getUTCDate();

  date.setUTCDate(Math.min(wantedDay, lastDay));
  return date.getTime();
}
