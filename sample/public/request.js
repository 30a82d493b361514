const TIMEOUT_MS = 15_000;

/** Never rejects. The outcome is 'passed' or 'refused' (with a report), 'failed' (with an error), or 'stopped'. */
export async function send(url, stopSignal) {
  try {
    const signal = AbortSignal.any([stopSignal, AbortSignal.timeout(TIMEOUT_MS)]);
    const response = await fetch(url, { cache: 'no-store', signal });
    if (!response.ok && response.status !== 429) {
      return { outcome: 'failed', error: `The server answered with status ${response.status}.` };
    }
    return { outcome: response.ok ? 'passed' : 'refused', report: await response.json() };
  } catch {
    if (stopSignal.aborted) return { outcome: 'stopped' };
    return { outcome: 'failed', error: 'No answer came. Check that the sample is still running.' };
  }
}
