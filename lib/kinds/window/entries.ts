// The arithmetic of a sliding window's list of entries. The Lua in format.ts has the same steps. Change both.
//
// An entry holds the tokens of one or more charges. They all count until the last of those charges leaves the window.
// The list has the oldest entry first. No function here changes a list that it is given.
//
//   In a window of 100 s, we charge 3 at 10 s and 4 at 11 s. With an entry for each, the level is 7 until 110 s,
//   then 4 until 111 s, and then 0.
//
// With a large capacity, an entry for each charge would take too much memory. So we cut time into fixed *slices*, 50 to
// a window, and the charges of one slice share an entry.
//
//   The slices above are 2 s long, so both charges are in the slice from 10 s to 12 s. They become one entry,
//   { firstAt: 10 s, lastAt: 11 s, tokens: 7 }. The level is 7 until 111 s.
//
// So a charge may count too long by up to one slice, which is 2% of the window. It never leaves too early.
import type { PastCharge } from '../../core/action.js';
import type { Rule } from '../../core/rule.js';
import { type Entry, SLICES, type WindowState } from './format.js';

/** Tokens are rounded to the units of this rule. */
type Units = Pick<Rule, 'round' | 'unitsPerToken'>;

/** A state's time on the clock of its entries. That clock never steps back. */
export function timeOf({ at, offsetMs }: WindowState): number {
  return at + offsetMs;
}

export function sumOf(entries: readonly Entry[]): number {
  return entries.reduce((sum, { tokens }) => sum + tokens, 0);
}

/** The entries that still count at `time`. If all do, it is the same array, so the caller need not add them up again. */
export function inWindow(entries: readonly Entry[], perMs: number, time: number): readonly Entry[] {
  let first = 0;
  while (first < entries.length && !stillCounts(entries[first], perMs, time)) first++;
  return first === 0 ? entries : entries.slice(first);
}

/** Whether the charge may be one of those in the entry. */
export function mayHold(entry: Entry, charge: PastCharge<WindowState>): boolean {
  const chargedAt = timeOf(charge.state);
  // Redis learns of a charge that was made in an outage only later, so any later entry may hold it.
  if (charge.degraded) return chargedAt <= entry.lastAt;
  return covers(entry, chargedAt);
}

/** Adds tokens that were charged at `time`. They join an entry that covers that time, or else get their own. */
export function withCharge(
  { entries, perMs }: WindowState,
  time: number,
  tokens: number,
  rule: Units & { readonly isExact: boolean },
): readonly Entry[] {
  const added = { firstAt: time, lastAt: time, tokens };

  // We look from the newest entry, because a take always belongs at the end. Only a settle goes further back.
  for (let i = entries.length - 1; i >= 0; i--) {
    const entry = entries[i];
    const sharesSlice = !rule.isExact && isSameSlice(entry.lastAt, time, perMs);
    if (sharesSlice || covers(entry, time)) return entries.with(i, joined(entry, added, rule));
    if (entry.lastAt < time) return entries.toSpliced(i + 1, 0, added);
  }
  return [added, ...entries];
}

/**
 * Removes tokens from the entries that may hold `charge`, or from any entry if there is no charge. The oldest go first.
 * They would have left the window soonest, so that frees the least.
 */
export function withoutTokens(
  { entries }: WindowState,
  charge: PastCharge<WindowState> | undefined,
  tokens: number,
  rule: Units,
): Entry[] {
  const kept: Entry[] = [];
  let toRemove = tokens;

  for (const entry of entries) {
    const mayTakeFrom = charge === undefined || mayHold(entry, charge);
    if (toRemove <= 0 || !mayTakeFrom) {
      kept.push(entry);
      continue;
    }

    const removed = Math.min(entry.tokens, toRemove);
    const left = roundTokens(entry.tokens - removed, rule);
    // An empty entry would take the place of a charge that counts.
    if (left > 0) kept.push({ ...entry, tokens: left });
    toRemove -= removed;
  }
  return kept;
}

/** One entry for each slice. Even an exact window needs this, if many costs below 1 make its list too long. */
export function mergedBySlices({ entries, perMs }: WindowState, rule: Units): Entry[] {
  const merged: Entry[] = [];
  for (const entry of entries) {
    const earlier = merged.at(-1);
    if (earlier && isSameSlice(earlier.lastAt, entry.lastAt, perMs)) {
      merged[merged.length - 1] = {
        firstAt: Math.min(earlier.firstAt, entry.firstAt),
        lastAt: entry.lastAt,
        tokens: roundTokens(earlier.tokens + entry.tokens, rule),
      };
    } else {
      merged.push(entry);
    }
  }
  return merged;
}

/** Rounds tokens to a whole number of units, so that errors do not add up. */
export function roundTokens(tokens: number, rule: Units): number {
  return rule.round(tokens) / rule.unitsPerToken;
}

function joined(one: Entry, other: Entry, rule: Units): Entry {
  return {
    firstAt: Math.min(one.firstAt, other.firstAt),
    lastAt: Math.max(one.lastAt, other.lastAt),
    tokens: roundTokens(one.tokens + other.tokens, rule),
  };
}

function stillCounts(entry: Entry, perMs: number, time: number): boolean {
  return entry.lastAt + perMs > time;
}

function covers({ firstAt, lastAt }: Entry, time: number): boolean {
  return firstAt <= time && time <= lastAt;
}

function isSameSlice(time: number, otherTime: number, perMs: number): boolean {
  const sliceMs = perMs / SLICES;
  return Math.floor(time / sliceMs) === Math.floor(otherTime / sliceMs);
}
