import type { Action, PastCharge, SettleAction } from '../../core/action.js';
import { type Correction, Rule, type RuleOptions, type RuleChanges } from '../../core/rule.js';
import { blockLeft } from '../../core/state.js';
import { type Entry, MAX_ENTRIES, SLICES, WINDOW_FORMAT, type WindowNumbers, type WindowState } from './format.js';

export interface WindowOptions extends RuleOptions {
  readonly perMs: number;
}

const NONE: readonly Entry[] = [];

/** A level that is the sum of the charges in the last `per`. */
export class WindowRule extends Rule<WindowState> implements WindowOptions {
  readonly format = WINDOW_FORMAT;
  readonly perMs: number;
  /** Whether each charge gets an entry of its own. */
  private readonly isExact: boolean;

  constructor(options: WindowOptions) {
    super(options);
    this.perMs = options.perMs;
    this.isExact = options.capacity <= MAX_ENTRIES;
  }

  read(stored: WindowState | undefined, now: number, { type }: Action): WindowState {
    const blockedMs = blockLeft(stored, now);
    const offsetMs = stored ? stored.offsetMs + Math.max(0, stored.at - now) : 0;
    // A correction may come with the declared numbers while the caller is on a plan, so it keeps the stored length.
    const perMs = Math.min(stored?.perMs ?? 0, type === 'take' || type === 'peek' ? this.perMs : Infinity);
    const entries = stored ? inWindow(stored.entries, perMs, now + offsetMs) : NONE;
    if (entries.length === 0) return { level: 0, at: now, blockedMs, perMs: this.perMs, offsetMs, entries };
    return {
      level: entries === stored!.entries ? stored!.level : sumOf(entries),
      at: now,
      blockedMs,
      perMs,
      offsetMs,
      entries,
    };
  }

  write(state: WindowState, action: Action, taken: boolean, levelBefore: number): void {
    const time = timeOf(state);
    const change = this.toGrid(state.level - levelBefore);
    const charge = action.type === 'settle' ? (action.charge as PastCharge<WindowState>) : undefined;
    if (taken) state.perMs = this.perMs;
    if (action.type === 'reset') state.entries = NONE;
    else if (change > 0) state.entries = this.add(state, charge ? Math.min(timeOf(charge.state), time) : time, change);
    else if (change < 0) state.entries = this.remove(state.entries, charge, -change);
    if (state.entries.length > MAX_ENTRIES) state.entries = this.mergeBySlices(state);
  }

  correct(state: WindowState, { units, charge }: SettleAction<WindowState>): Correction {
    if (units >= 0) return { units: timeOf(charge.state) + state.perMs > timeOf(state) ? units : 0 };
    return { units: Math.max(units, 0 - this.round(sumOf(state.entries.filter((entry) => mayHold(entry, charge))))) };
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

  msUntil(state: WindowState, units: number): number {
    const { entries, perMs } = state;
    for (let i = entries.length - 1, tokens = 0; i >= 0; i--) {
      tokens += entries[i].tokens;
      if (this.round(tokens) > units) return entries[i].lastAt + perMs - timeOf(state);
    }
    return 0;
  }

  lifetimeMs(state: WindowState): number {
    const { level, entries, perMs } = state;
    return level > 0 && entries.length > 0 ? entries[entries.length - 1].lastAt + perMs - timeOf(state) : 0;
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

  dividedBy(_: number, changes: RuleChanges): WindowRule {
    return new WindowRule({ ...this, ...changes });
  }

  shareOf(state: WindowState, processes: number): WindowState {
    const entries = state.entries.map((entry) => ({ ...entry, tokens: entry.tokens / processes }));
    return { ...state, level: state.level / processes, entries };
  }

  /** A row keeps its array. New entries for each decision would all outlive a garbage collection. */
  override pack(state: WindowState, cells: Float64Array, start: number, kept: unknown = []): number[] {
    const numbers = kept as number[];
    cells[start] = state.level;
    cells[start + 1] = state.at;
    cells[start + 2] = state.blockedMs;
    cells[start + 3] = state.entries.length;
    numbers[0] = state.perMs;
    numbers[1] = state.offsetMs;
    let next = 2;
    for (const { firstAt, lastAt, tokens } of state.entries) {
      numbers[next++] = firstAt;
      numbers[next++] = lastAt;
      numbers[next++] = tokens;
    }
    return numbers;
  }

  override unpack(cells: Float64Array, start: number, kept: unknown): WindowState {
    const numbers = kept as number[];
    const entries: Entry[] = [];
    for (let next = 2; entries.length < cells[start + 3]; next += 3) {
      entries.push({ firstAt: numbers[next], lastAt: numbers[next + 1], tokens: numbers[next + 2] });
    }
    return {
      level: cells[start],
      at: cells[start + 1],
      blockedMs: cells[start + 2],
      perMs: numbers[0],
      offsetMs: numbers[1],
      entries,
    };
  }

  private add({ entries, perMs }: WindowState, at: number, tokens: number): readonly Entry[] {
    for (let i = entries.length - 1; i >= 0; i--) {
      const { firstAt, lastAt, tokens: held } = entries[i];
      if ((firstAt <= at && at <= lastAt) || (!this.isExact && isSameSlice(lastAt, at, perMs))) {
        const entry = {
          firstAt: Math.min(firstAt, at),
          lastAt: Math.max(lastAt, at),
          tokens: this.toGrid(held + tokens),
        };
        return entries.with(i, entry);
      }
      if (lastAt < at) return entries.toSpliced(i + 1, 0, { firstAt: at, lastAt: at, tokens });
    }
    return [{ firstAt: at, lastAt: at, tokens }, ...entries];
  }

  /** Without a charge, the oldest go first, which frees the least. */
  private remove(entries: readonly Entry[], charge: PastCharge<WindowState> | undefined, tokens: number): Entry[] {
    const kept: Entry[] = [];
    for (const entry of entries) {
      if (tokens <= 0 || (charge && !mayHold(entry, charge))) {
        kept.push(entry);
        continue;
      }
      const part = Math.min(entry.tokens, tokens);
      const left = this.toGrid(entry.tokens - part);
      // An empty entry would take the place of a charge that counts.
      if (left > 0) kept.push({ ...entry, tokens: left });
      tokens -= part;
    }
    return kept;
  }

  private mergeBySlices({ entries, perMs }: WindowState): Entry[] {
    const merged: Entry[] = [];
    for (const entry of entries) {
      const earlier = merged.at(-1);
      if (earlier && isSameSlice(earlier.lastAt, entry.lastAt, perMs)) {
        const firstAt = Math.min(earlier.firstAt, entry.firstAt);
        merged[merged.length - 1] = {
          firstAt,
          lastAt: entry.lastAt,
          tokens: this.toGrid(earlier.tokens + entry.tokens),
        };
      } else {
        merged.push(entry);
      }
    }
    return merged;
  }

  /** To a whole number of units, so that errors do not add up. */
  private toGrid(tokens: number): number {
    return this.round(tokens) / this.unitsPerToken;
  }
}

/** On the clock of the entries. */
function timeOf({ at, offsetMs }: WindowState): number {
  return at + offsetMs;
}

/** The same array, if all are. */
function inWindow(entries: readonly Entry[], perMs: number, time: number): readonly Entry[] {
  let first = 0;
  while (first < entries.length && !(entries[first].lastAt + perMs > time)) first++;
  return first === 0 ? entries : entries.slice(first);
}

function sumOf(entries: readonly Entry[]): number {
  return entries.reduce((sum, { tokens }) => sum + tokens, 0);
}

/** Redis learns of a charge that was made in an outage only later. */
function mayHold({ firstAt, lastAt }: Entry, { state, degraded }: PastCharge<WindowState>): boolean {
  return lastAt >= timeOf(state) && (degraded || firstAt <= timeOf(state));
}

function isSameSlice(a: number, b: number, perMs: number): boolean {
  return Math.floor(a / (perMs / SLICES)) === Math.floor(b / (perMs / SLICES));
}
