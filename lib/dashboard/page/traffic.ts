import type { Overview, Traffic } from '../protocol.js';

const MINUTES = 60;
export const MINUTE_MS = 60_000;

/** A limit that has had no requests gets an hour of zeros. */
export function trafficOf({ traffic }: Overview, name: string): Traffic {
  const known = traffic.find((each) => each.name === name);
  if (known) return known;
  const thisMinute = Math.floor(Date.now() / MINUTE_MS);
  const zeros = new Array<number>(MINUTES).fill(0);
  return { name, startsAt: (thisMinute - MINUTES + 1) * MINUTE_MS, admitted: zeros, refused: zeros };
}

/**
 * The top of each minute's bar, if it has refusals. The allowed requests are drawn over it, which leaves the refused
 * ones in sight. For other minutes it is 0, or its colour would show around the edges.
 */
export function refusedTops({ admitted, refused }: Traffic): number[] {
  return refused.map((count, minute) => (count > 0 ? count + admitted[minute] : 0));
}

export function sum(counts: number[]): number {
  return counts.reduce((total, count) => total + count, 0);
}
