import { messageOf } from './api.js';

const REFRESH_MS = 3000;
const TIMEOUT_MS = 15_000;

/** With neither, the first answer is on its way. With both, the value is from before the error. */
export interface Fetched<T> {
  value?: T;
  error?: string;
}

const feeds = new Set<{ refresh(): Promise<void> }>();

export async function refreshAll(): Promise<void> {
  await Promise.all([...feeds].map((feed) => feed.refresh()));
}

document.addEventListener('visibilitychange', () => void refreshAll());

/** Keeps one question's answer fresh while the tab is in sight. No feed waits for another. */
export class Feed<T> {
  private ask: ((signal: AbortSignal) => Promise<T>) | undefined;
  private fetched: Fetched<T> = {};
  private request = new AbortController();
  private timer: number | undefined;

  constructor(private readonly show: (fetched: Fetched<T>) => void) {
    feeds.add(this);
  }

  /** Forgets the last question and its answer. Resolves when the new answer is shown. */
  follow(ask: (signal: AbortSignal) => Promise<T>): Promise<void> {
    this.ask = ask;
    this.fetched = {};
    this.show(this.fetched);
    return this.refresh();
  }

  stop(): void {
    this.ask = undefined;
    this.cancel();
  }

  async refresh(): Promise<void> {
    this.cancel();
    if (!this.ask || document.hidden) return;
    const { signal } = this.request;
    const fetched = await this.ask(AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)])).then(
      (value) => ({ value }),
      (error) => ({ value: this.fetched.value, error: messageOf(error) }),
    );
    if (signal.aborted) return;
    this.fetched = fetched;
    this.timer = setTimeout(() => void this.refresh(), REFRESH_MS);
    this.show(fetched);
  }

  private cancel(): void {
    clearTimeout(this.timer);
    this.request.abort();
    this.request = new AbortController();
  }
}
