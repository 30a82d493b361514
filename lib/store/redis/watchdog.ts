/** After a stall, timers run before the replies that arrived meanwhile are read. This lets them in. */
const GRACE_MS = 25;

/** Barks when an answer is expected and none comes for `patienceMs`. It runs on real time. */
export class Watchdog {
  private since: number | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly patienceMs: number,
    private readonly bark: () => void,
  ) {}

  /** Counts silence from now. The timer is left running, as this happens on every call to Redis. */
  expect(): void {
    this.since = performance.now();
    this.timer ??= setTimeout(this.check, this.patienceMs);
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
    const leftMs = since + this.patienceMs - performance.now();
    const confirm = (): void => (this.since === since ? this.bark() : this.check());
    this.timer = leftMs > 0 ? setTimeout(this.check, leftMs) : setTimeout(() => setImmediate(confirm), GRACE_MS);
  };
}
