export const WINDOW_MS = 60_000;
const REQUESTS = 600;
const TOKENS = 60_000;

/**
 * A stand-in for a provider that allows 600 requests and 60,000 tokens in any minute. A reply takes 2 s, and a refusal
 * `refusalMs`. `otherCalls` are the times at which another client uses the same account.
 */
export function provide(clock, { usedTokens = 500, refusalMs = 0, otherCalls = [] as number[] } = {}) {
  const allowance = Math.min(REQUESTS, TOKENS / usedTokens);
  const provider = { allowance, calls: [] as number[], refusals: 0, retryAfter: undefined as string | undefined };
  const coming = [...otherCalls];
  const sleep = (ms) => ms > 0 && new Promise((resolve) => clock.schedule(ms, resolve));
  let recent: number[] = [];

  function admit(at) {
    recent = recent.filter((earlier) => earlier > at - WINDOW_MS);
    return recent.length < allowance && recent.push(at) > 0;
  }

  (globalThis as any).callProvider = async () => {
    const now = clock.now();
    while (coming[0] <= now) admit(coming.shift());
    const { retryAfter } = provider;
    provider.retryAfter = undefined;
    const isAdmitted = !retryAfter && admit(now);
    const headers = new Headers({
      'x-ratelimit-remaining-requests': String(REQUESTS - recent.length),
      'x-ratelimit-remaining-tokens': String(TOKENS - usedTokens * recent.length),
    });
    if (isAdmitted) {
      provider.calls.push(now);
      await sleep(2000);
      return Response.json({ usedTokens }, { headers });
    }
    provider.refusals++;
    headers.set('retry-after', retryAfter ?? String(Math.ceil((recent[0] + WINDOW_MS - now) / 1000)));
    await sleep(refusalMs);
    return new Response(null, { status: 429, headers });
  };
  return provider;
}
