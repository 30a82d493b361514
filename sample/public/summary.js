/** The counts of one limit's run on the first line, and the reasons for them below. */
export function summarize(requests) {
  if (requests.length === 0) return '';
  const [passed, refused, failed, stopped] = ['passed', 'refused', 'failed', 'stopped'].map((outcome) =>
    requests.filter((request) => request.outcome === outcome),
  );

  const counts = [`${passed.length} let through`, `${refused.length} refused`];
  if (failed.length > 0) counts.push(`${failed.length} failed`);
  if (stopped.length > 0) counts.push(`${stopped.length} stopped`);

  const reasons = new Set(failed.map(({ error }) => error));
  // The room at the start is known only once an admitted request is answered, or every request is refused.
  if (refused.length > 0 && (passed.length > 0 || refused.length === requests.length)) {
    const { capacity } = refused[0].report;
    const room = Math.max(0, ...passed.map(({ report }) => report.remaining + 1));
    const sentences = [`It began with room for ${room} of ${capacity}.`];
    if (room < capacity) sentences.push('Earlier requests still counted.');
    if (passed.length > room) sentences.push(`Room for ${passed.length - room} more came back during the run.`);
    reasons.add(sentences.join(' '));
  }
  return [counts.join(', '), ...reasons].join('\n');
}
