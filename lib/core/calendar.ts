import { DateTime, Duration } from 'luxon';

export const PERIODS = ['minute', 'hour', 'day', 'week', 'month', 'year'] as const;
export type Period = (typeof PERIODS)[number];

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
    if (!(this.bounds[0] <= time && time < this.bounds[lastIndex])) {
      this.bounds = this.anchor === undefined ? this.calendarBounds(time) : this.anchoredBounds(time, this.anchor);
    }
    let index = 1;
    while (this.bounds[index] <= time) index++;
    return index;
  }

  private calendarBounds(time: number): number[] {
    const { period } = this;
    let moment = DateTime.fromMillis(Math.floor(time), { zone: this.timeZone });
    // Where clocks go back at midnight, `startOf` may choose the second midnight.
    const bounds = [Math.min(moment.startOf(period).toMillis(), moment.toMillis())];
    while (bounds.length < 4) {
      const next = moment.startOf(period).plus({ [period]: 1 });
      // A period can start late because clocks went forward. The next one starts on time again.
      moment = next.startOf(period) > moment ? next.startOf(period) : next;
      bounds.push(moment.toMillis());
    }
    return bounds;
  }

  /** Always counted from the anchor, so that the 31st comes back after a shorter month. */
  private anchoredBounds(time: number, anchor: number): number[] {
    const from = DateTime.fromMillis(anchor, { zone: this.timeZone });
    const startOf = (count: number): number => from.plus({ [this.period]: count }).toMillis();
    const averageMs = Duration.fromObject({ [this.period]: 1 }, { conversionAccuracy: 'longterm' }).toMillis();
    let count = Math.floor((time - anchor) / averageMs);
    while (startOf(count) > time) count--;
    while (startOf(count + 1) <= time) count++;
    return [0, 1, 2, 3].map((offset) => startOf(count + offset));
  }
}
