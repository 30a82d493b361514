import { existsSync, readFileSync } from 'node:fs';

const MOST_STOLEN = 0.02;
const TRIES = 10;

/** Linux counts the time that a hypervisor gave to other machines. Elsewhere, none is known. */
function ticks() {
  if (!existsSync('/proc/stat')) return { stolen: 0, all: performance.now() };
  const counts = readFileSync('/proc/stat', 'utf8').split(/\s+/).slice(1, 9).map(Number);
  return { stolen: counts[7], all: counts.reduce((a, b) => a + b) };
}

/** Repeats a round in which CPU time was stolen, whatever it measured. On a host that never calms, the last try stands. */
export async function whenCalm(round) {
  for (let tried = 1; ; tried++) {
    const before = ticks();
    const result = await round();
    const after = ticks();
    const share = (after.stolen - before.stolen) / (after.all - before.all);
    if (share <= MOST_STOLEN) return result;
    console.log(
      `  ${(share * 100).toFixed(1)}% of the CPU was stolen: ${tried < TRIES ? 'again' : 'KEPT, and unreliable'}`,
    );
    if (tried === TRIES) return result;
  }
}
