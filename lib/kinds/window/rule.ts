import { type Action, isRequest, type PastCharge, type SettleAction } from '../../core/action.js';
import { Rule, type RuleChanges, type RuleOptions, type SettleResult } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import { inWindow, mayHold, mergedBySlices, roundTokens, sumOf, timeOf, withCharge, withoutTokens } from './entries.js';
import { type Entry, MAX_ENTRIES, WINDOW_FORMAT, type WindowNumbers, type WindowState } from './format.js';

export interface WindowOptions extends RuleOptions {
  readonly perMs: number;
}

const NO_ENTRIES: readonly Entry[] = [];

// What `pack` keeps beside the cells: the length and the offset, and then each entry's `firstAt`, `lastAt` and `tokens`.
const PACKED_HEADER_SIZE = 2;
const PACKED_ENTRY_SIZE = 3;
/** A new array has room for this many times the entries, so that most charges need no new one. */
const PACKED_GROWTH = 1.5;
// What an array of numbers takes in V8.
const ARRAY_BYTES = 48;
const NUMBER_BYTES = 8;

/** A fast path. A flood from one caller changes nothing, so it would unpack the same entries for each refusal. */
const lastUnpacked = { numbers: undefined as number[] | undefined, entries: NO_ENTRIES };

/** The sliding window: a level that is the sum of the charges in the last `per`. entries.ts explains how we keep them. */
export class WindowRule extends Rule<WindowState> implements WindowOptions {
  readonly format = WINDOW_FORMAT;
  readonly perMs: number;
  /** Whether each charge gets an entry of its own. */
  readonly isExact: boolean;

  constructor(options: WindowOptions) {
    super(options);
    this.perMs = options.perMs;
    this.isExact = options.capacity <= MAX_ENTRIES;
  }

  read(stored: WindowState | undefined, now: number, action: Action): WindowState {
    if (!stored) return { level: 0, at: now, blockedMs: 0, perMs: this.perMs, offsetMs: 0, entries: NO_ENTRIES };

    const blockedMs = blockLeft(stored, now);
    // When the clock steps back, the offset grows by as much. So no entry stays in the window for longer.
    const offsetMs = stored.offsetMs + Math.max(0, stored.at - now);
    // If the caller's length has changed, a request uses the shorter of the two. A correction may come with the
    // declared numbers while the caller is on a plan, so it keeps the stored length.
    const perMs = isRequest(action) ? Math.min(stored.perMs, this.perMs) : stored.perMs;

    const entries = inWindow(stored.entries, perMs, now + offsetMs);
    if (entries.length === 0) return { level: 0, at: now, blockedMs, perMs: this.perMs, offsetMs, entries };

    const level = entries === stored.entries ? stored.level : sumOf(entries);
    return { level, at: now, blockedMs, perMs, offsetMs, entries };
  }

  /** Makes the entries add up to the new level. */
  write(state: WindowState, action: Action, taken: boolean, levelBefore: number): void {
    if (taken) state.perMs = this.perMs;

    const now = timeOf(state);
    const change = roundTokens(state.level - levelBefore, this);
    const charge = action.type === 'settle' ? (action.charge as PastCharge<WindowState>) : undefined;

    if (action.type === 'reset') {
      state.entries = NO_ENTRIES;
    } else if (change > 0) {
      // What a settle adds leaves the window together with its charge.
      const time = charge ? Math.min(timeOf(charge.state), now) : now;
      state.entries = withCharge(state, time, change, this);
    } else if (change < 0) {
      state.entries = withoutTokens(state, charge, -change, this);
    }

    if (state.entries.length > MAX_ENTRIES) state.entries = mergedBySlices(state, this);
  }

  /** A charge that has left the window can be neither raised nor refunded. */
  correct(state: WindowState, { units, charge }: SettleAction<WindowState>): SettleResult {
    if (units >= 0) {
      const isInWindow = timeOf(charge.state) + state.perMs > timeOf(state);
      return { units: isInWindow ? units : 0 };
    }

    const holders = state.entries.filter((entry) => mayHold(entry, charge));
    const refundableUnits = this.round(sumOf(holders));
    return { units: Math.max(units, 0 - refundableUnits) };
  }

  scriptNumbers(action: Action): WindowNumbers {
    const charge = action.type === 'settle' ? (action.charge as PastCharge<WindowState>) : undefined;
    return {
      declaredMs: this.perMs,
      unitsPerToken: this.unitsPerToken,
      isExact: Number(this.isExact),
      chargedAt: charge ? timeOf(charge.state) : 0,
      isDegraded: charge?.degraded ? 1 : 0,
    };
  }

  /**
   * Adds up the entries from the newest. The one that takes the sum past `units` is the last that must leave.
   * Take entries of 3, 4 and 2, oldest first. To get down to 5, the 4 must leave, because 2 + 4 is more than 5.
   */
  msUntil(state: WindowState, units: number): number {
    // A fast path: in a flood, the window is just full, and only its oldest entry must leave.
    const [oldest] = state.entries;
    const isTooFull = oldest !== undefined && this.round(state.level) > units;
    if (isTooFull && this.round(state.level - oldest.tokens) <= units) return msUntilGone(oldest, state);

    let tokens = 0;
    for (let i = state.entries.length - 1; i >= 0; i--) {
      const entry = state.entries[i];
      tokens += entry.tokens;
      if (this.round(tokens) > units) return msUntilGone(entry, state);
    }
    return 0;
  }

  lifetimeMs(state: WindowState): number {
    const newest = state.entries.at(-1);
    return newest && state.level > 0 ? msUntilGone(newest, state) : 0;
  }

  remainderOf(tokens: number, since: number, now: number): number {
    return since + this.perMs > now ? tokens : 0;
  }

  override levelAt({ level, entries, perMs, offsetMs }: WindowState, now: number): number {
    const left = inWindow(entries, perMs, now + offsetMs);
    return left === entries ? level : sumOf(left);
  }

  windowMs(): number {
    return this.perMs;
  }

  dividedBy(_processes: number, changes: RuleChanges): WindowRule {
    return new WindowRule({ ...this, ...changes });
  }

  shareOf(state: WindowState, processes: number): WindowState {
    const entries = state.entries.map((entry) => ({ ...entry, tokens: entry.tokens / processes }));
    return { ...state, level: state.level / processes, entries };
  }

  /**
   * It reuses one array of numbers for each caller. If we kept the entries themselves, each decision would leave new
   * objects that outlive a garbage collection.
   */
  override pack(state: WindowState, cells: Float64Array, start: number, kept: unknown): number[] {
    cells[start] = state.level;
    cells[start + 1] = state.at;
    cells[start + 2] = state.blockedMs;
    cells[start + 3] = state.entries.length;

    const numbers = withRoomFor(state.entries.length, kept as number[] | undefined);
    if (numbers === lastUnpacked.numbers) lastUnpacked.numbers = undefined;
    numbers[0] = state.perMs;
    numbers[1] = state.offsetMs;

    let next = PACKED_HEADER_SIZE;
    for (const { firstAt, lastAt, tokens } of state.entries) {
      numbers[next] = firstAt;
      numbers[next + 1] = lastAt;
      numbers[next + 2] = tokens;
      next += PACKED_ENTRY_SIZE;
    }
    return numbers;
  }

  override bytesOf(kept: unknown): number {
    return ARRAY_BYTES + NUMBER_BYTES * (kept as number[]).length;
  }

  override unpack(cells: Float64Array, start: number, kept: unknown): WindowState {
    const numbers = kept as number[];
    if (numbers !== lastUnpacked.numbers) {
      lastUnpacked.numbers = numbers;
      lastUnpacked.entries = unpackEntries(numbers, cells[start + 3]);
    }

    return {
      level: cells[start],
      at: cells[start + 1],
      blockedMs: cells[start + 2],
      perMs: numbers[0],
      offsetMs: numbers[1],
      entries: lastUnpacked.entries,
    };
  }
}

/** The array never shrinks, so it may have old entries after these. */
function unpackEntries(numbers: number[], entryCount: number): Entry[] {
  const entries: Entry[] = [];
  for (let next = PACKED_HEADER_SIZE; entries.length < entryCount; next += PACKED_ENTRY_SIZE) {
    entries.push({ firstAt: numbers[next], lastAt: numbers[next + 1], tokens: numbers[next + 2] });
  }
  return entries;
}

/** We choose the array's size ourselves, so that `bytesOf` knows it. An array that grows by itself has hidden room. */
function withRoomFor(entryCount: number, numbers: number[] | undefined): number[] {
  const sizeFor = (count: number): number => PACKED_HEADER_SIZE + PACKED_ENTRY_SIZE * count;
  if (numbers && numbers.length >= sizeFor(entryCount)) return numbers;

  const roomyCount = Math.min(MAX_ENTRIES, Math.floor(entryCount * PACKED_GROWTH));
  return new Array<number>(sizeFor(Math.max(entryCount, roomyCount)));
}

/** How long until the entry leaves the window. */
function msUntilGone(entry: Entry, state: WindowState): number {
  return entry.lastAt + state.perMs - timeOf(state);
}
