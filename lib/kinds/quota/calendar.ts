import { DateTime, Duration } from 'luxon';

export const PERIODS = ['minute', 'hour', 'day', 'week', 'month', 'year'] as const;
export type Period = (typeof PERIODS)[number];

/** A Monday that is also the first day of a year, so every kind of period starts then. */
const ORIGIN = Date.UTC(2001, 0, 1);

/** Says when a quota's periods end. It remembers three of them, so that most decisions need no date arithmetic. */
export class Calendar {
  /** The start of one period, then the ends of it and the next two. */
  private bounds: number[] = [];

  /** @param anchor A moment at which some period starts. Without it, periods follow the calendar. */
  constructor(
    readonly period: Period,
    readonly timeZone: string,
    readonly anchor: number | undefined,
  ) {}

  /** The end of the period that `time` is in. */
  endAfter(time: number): number {
    const index = this.indexAfter(time, 3);
    return this.bounds[index];
  }

  lengthAt(time: number): number {
    const index = this.indexAfter(time, 3);
    return this.bounds[index] - this.bounds[index - 1];
  }

  /** The ends of the period that `time` is in, and of the next two. */
  endsAfter(time: number): number[] {
    this.indexAfter(time, 1);
    return this.bounds.slice(1);
  }

  private indexAfter(time: number, lastIndex: number): number {
    if (!(this.bounds[0] <= time && time < this.bounds[lastIndex])) this.bounds = this.boundsAround(time);
    let index = 1;
    while (this.bounds[index] <= time) index++;
    return index;
  }

  /** Periods are numbered from a fixed start, so all processes agree on them, whatever time each one asks about. */
  private boundsAround(time: number): number[] {
    const averageMs = Duration.fromObject({ [this.period]: 1 }, { conversionAccuracy: 'longterm' }).toMillis();
    let number = Math.floor((time - (this.anchor ?? ORIGIN)) / averageMs);
    while (this.startOf(number) > time) number--;
    while (this.startOf(number + 1) <= time) number++;
    return [0, 1, 2, 3].map((offset) => this.startOf(number + offset));
  }

  private startOf(number: number): number {
    const { period, anchor, timeZone: zone } = this;
    const periods = { [period]: number };
    // Always counted from the anchor, so that the 31st comes back after a shorter month.
    if (anchor !== undefined) return DateTime.fromMillis(anchor, { zone }).plus(periods).toMillis();

    const inUtc = DateTime.fromMillis(ORIGIN, { zone: 'UTC' }).plus(periods);
    if (period === 'minute') return inUtc.toMillis();
    // Clocks can repeat or skip an hour, so we take the next full hour that they show.
    if (period === 'hour') return inUtc.plus({ minutes: (60 - inUtc.setZone(zone).minute) % 60 }).toMillis();
    // Where clocks go back to midnight, the day starts at the first midnight.
    const midnights = inUtc.setZone(zone, { keepLocalTime: true }).getPossibleOffsets();
    return Math.min(...midnights.map((midnight) => midnight.toMillis()));
  }
}
