import { send } from './request.js';
import { fetchRoom } from './room.js';

const spaced = ({ count, gapMs, fromMs = 0 }) => Array.from({ length: count }, (_, i) => fromMs + i * gapMs);

/** When each request is sent, by the id of the button. The single ones after the burst show how the room comes back. */
export const PATTERNS = {
  burst: [...spaced({ count: 14, gapMs: 0 }), ...spaced({ count: 5, gapMs: 1000, fromMs: 1500 })],
  steady: spaced({ count: 24, gapMs: 1000 / 6 }),
};

/** Sends one pattern of requests to each limit, and keeps what became of them. */
export class Run {
  isRunning = false;
  /** What the server said of each limit just before the first request. Undefined if it did not answer. */
  roomBefore;

  #limits;
  #requests = [];
  #stopper = new AbortController();
  #startedAt;

  constructor(pattern, limits) {
    this.pattern = pattern;
    this.#limits = limits;
  }

  /** The time of the last thing that has happened. */
  get latestMs() {
    return Math.max(0, ...this.#requests.map(({ sentMs, endedMs }) => endedMs ?? sentMs));
  }

  requestsTo(limit) {
    return this.#requests.filter((request) => request.limit === limit);
  }

  /** Resolves when every request has ended. */
  async start(onChange) {
    this.isRunning = true;
    this.roomBefore = await fetchRoom(this.#stopper.signal);

    this.#startedAt = performance.now();
    const sendAll = (limit) => this.pattern.map((_, row) => this.#sendRow(limit, row, onChange));
    await Promise.all(this.#limits.flatMap(sendAll));
    this.isRunning = false;
  }

  stop() {
    this.#stopper.abort();
  }

  async #sendRow(limit, row, onChange) {
    const { signal } = this.#stopper;
    await sleep(this.pattern[row], signal);
    if (signal.aborted) return;

    const request = { limit, row, sentMs: this.#elapsedMs() };
    this.#requests.push(request);
    onChange();

    const result = await send(`${limit}?row=${row}`, signal);
    Object.assign(request, result, { endedMs: this.#elapsedMs() });
    onChange();
  }

  #elapsedMs() {
    return performance.now() - this.#startedAt;
  }
}

/** Ends early if the signal is aborted. */
function sleep(ms, signal) {
  if (ms === 0 || signal.aborted) return undefined;
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    signal.addEventListener('abort', resolve);
  });
}
