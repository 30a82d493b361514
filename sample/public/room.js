const POLL_MS = 200;
const TIMEOUT_MS = 5000;

/** Keeps each section's meter up to date. Only the server knows of other tabs, stopped requests and overrides. */
export async function showRoom(sections) {
  for (;;) {
    if (!document.hidden) {
      const room = await fetchRoom();
      for (const section of sections) show(section.querySelector('label'), room?.[section.id]);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/** Undefined if the server does not answer. */
function fetchRoom() {
  return fetch('room', { cache: 'no-store', signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.json())
    .catch(() => undefined);
}

function show(label, report) {
  Object.assign(label.control, { max: report?.capacity ?? 1, value: report?.remaining ?? 0 });
  label.querySelector('span').textContent = `Room now: ${describeRoom(report)}`;
}

function describeRoom(report) {
  if (!report) return 'unknown';
  // JSON writes Infinity as null.
  return report.capacity === null ? 'no limit' : `${report.remaining} of ${report.capacity}`;
}
