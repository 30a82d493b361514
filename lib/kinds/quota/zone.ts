import { Info, type Zone as LuxonZone } from 'luxon';

export const DAY_MS = 86_400_000;
/** Enough for anchors from any day of 50 years. */
const MAX_DAYS = 20_000;

/** A time zone that remembers its offset on each day. To ask `Intl` takes longer than a whole decision. */
export class Zone {
  private readonly zone: LuxonZone;
  private readonly offsets = new Map<number, number>();

  constructor(readonly name: string) {
    this.zone = Info.normalizeZone(name);
  }

  /** What to add to `time` to get the time that the zone's clocks show. */
  offsetAt(time: number): number {
    const day = Math.floor(time / DAY_MS);
    const offset = this.offsetOn(day);
    return offset === this.offsetOn(day + 1) ? offset : this.zone.offset(time) * 60_000;
  }

  /** When the clocks first show this. If they skip it, as much later as they skip. */
  timeShowing(local: number): number {
    const [before, after] = [this.offsetAt(local - DAY_MS), this.offsetAt(local + DAY_MS)];
    const isAfter =
      before !== after && this.offsetAt(local - before) !== before && this.offsetAt(local - after) === after;
    return local - (isAfter ? after : before);
  }

  private offsetOn(day: number): number {
    let offset = this.offsets.get(day);
    if (offset === undefined) {
      if (this.offsets.size >= MAX_DAYS) this.offsets.clear();
      this.offsets.set(day, (offset = this.zone.offset(day * DAY_MS) * 60_000));
    }
    return offset;
  }
}
