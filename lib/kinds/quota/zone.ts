import { Info, type Zone as LuxonZone } from 'luxon';

export const MINUTE_MS = 60_000;
export const HOUR_MS = 3_600_000;
export const DAY_MS = 86_400_000;
/** How many days' offsets we keep. It is enough for anchors from any day of 50 years. */
const MAX_DAYS = 20_000;

/**
 * A time zone that remembers its offset on each day, because to ask `Intl` takes longer than a whole decision.
 * A *local* time is what the zone's clocks show, written as if it were a time in UTC.
 */
export class Zone {
  private readonly zone: LuxonZone;
  private readonly offsetsByDay = new Map<number, number>();

  constructor(readonly name: string) {
    this.zone = Info.normalizeZone(name);
  }

  /** What to add to `time` to get the local time. */
  offsetAt(time: number): number {
    const day = Math.floor(time / DAY_MS);
    const offset = this.offsetAtStartOf(day);
    const changesThatDay = offset !== this.offsetAtStartOf(day + 1);
    return changesThatDay ? this.lookUpOffset(time) : offset;
  }

  /**
   * When the clocks show this local time. If they show it twice, this is the first time. If they skip it, this is as
   * much later as they skip: when they jump from 2:00 to 3:00, we take 3:30 for 2:30.
   */
  timeShowing(local: number): number {
    const offsetBefore = this.offsetAt(local - DAY_MS);
    const offsetAfter = this.offsetAt(local + DAY_MS);
    if (offsetBefore === offsetAfter) return local - offsetBefore;

    const isShownOnlyAfter = !this.showsWith(local, offsetBefore) && this.showsWith(local, offsetAfter);
    return local - (isShownOnlyAfter ? offsetAfter : offsetBefore);
  }

  /** Whether the clocks show this local time while they have this offset. */
  private showsWith(local: number, offset: number): boolean {
    return this.offsetAt(local - offset) === offset;
  }

  private offsetAtStartOf(day: number): number {
    const known = this.offsetsByDay.get(day);
    if (known !== undefined) return known;

    if (this.offsetsByDay.size >= MAX_DAYS) this.offsetsByDay.clear();
    const offset = this.lookUpOffset(day * DAY_MS);
    this.offsetsByDay.set(day, offset);
    return offset;
  }

  private lookUpOffset(time: number): number {
    return this.zone.offset(time) * MINUTE_MS;
  }
}
