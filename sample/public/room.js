const POLL_MS = 200;
const TIMEOUT_MS = 5000;

/** Keeps each card's meter up to date. Only the server knows of other tabs, stopped requests and overrides. */
export async function followRoom(cards) {
  for (;;) {
    if (!document.hidden) {
      const room = await fetchRoom();
      for (const card of cards) show(card.querySelector('label'), room?.[card.id]);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** A report for each limit, by its name. Undefined if the server does not answer, or the signal is aborted. */
export async function fetchRoom(stopSignal) {
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), stopSignal].filter(Boolean));
  try {
    const response = await fetch('room', { cache: 'no-store', signal });
    return await response.json();
  } catch {
    return undefined;
  }
}

/** JSON writes Infinity as null. */
export const isUnlimited = (report) => report.capacity === null;

function show(label, report) {
  Object.assign(label.control, { max: report?.capacity ?? 1, value: report?.remaining ?? 0 });
  label.querySelector('span').textContent = `Room now: ${describeRoom(report)}`;
}

function describeRoom(report) {
  if (!report) return 'unknown';
  return isUnlimited(report) ? 'no limit' : `${report.remaining} of ${report.capacity}`;
}
