/** After a stall, timers run before the replies that arrived meanwhile are read. This gives them time. */
const GRACE_MS = 25;

/** Calls `onSilence` when a reply is expected and none comes for `timeoutMs`. It runs on real time. */
export class Watchdog {
  private since: number | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private timeoutMs: number,
    private readonly onSilence: (timeoutMs: number) => void,
  ) {}

  setTimeout(timeoutMs: number): void {
    this.stop();
    this.timeoutMs = timeoutMs;
  }

  /** Counts silence from `now`. The timer is left running, because this happens on every call to Redis. */
  expect(now: number): void {
    this.since = now;
    this.timer ??= setTimeout(this.check, this.timeoutMs).unref();
  }

  rest(): void {
    this.since = undefined;
  }

  stop(): void {
    clearTimeout(this.timer);
    this.since = this.timer = undefined;
  }

  private readonly check = (): void => {
    const { since } = this;
    this.timer = undefined;
    if (since === undefined) return;
    const leftMs = since + this.timeoutMs - performance.now();
    const confirm = (): void => (this.since === since ? this.onSilence(this.timeoutMs) : this.check());
    this.timer = (
      leftMs > 0 ? setTimeout(this.check, leftMs) : setTimeout(() => setImmediate(confirm), GRACE_MS)
    ).unref();
  };
}
