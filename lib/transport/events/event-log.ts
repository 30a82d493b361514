import type { Decision } from '../../core/decision.js';
import { logger } from '../../limiter/logger.js';

const LOG_EVERY_MS = 1000;

/** Reports the events that could not wait in the queue, in one line a second for each cause. */
export class EventLog {
  private readonly counts = new Map<string, { handled: number; kept: number }>();
  private timer: NodeJS.Timeout | undefined;

  count(outcome: 'handled' | 'kept', refusal: Decision, isClosing: boolean): void {
    const cause = causeOf(refusal, isClosing);
    const counts = this.counts.get(cause) ?? { handled: 0, kept: 0 };
    counts[outcome]++;
    this.counts.set(cause, counts);
    this.timer ??= setTimeout(() => this.flush(), LOG_EVERY_MS).unref();
  }

  flush(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const [cause, { handled, kept }] of this.counts) {
      logger.warn(
        `Events could not wait for their rate limit, because ${cause}. ` +
          `Handled at once: ${handled}. Kept for later: ${kept}.`,
      );
    }
    this.counts.clear();
  }
}

function causeOf({ reason, name }: Decision, isClosing: boolean): string {
  if (isClosing) return 'the app is closing';
  return reason === 'too-costly' ? `"${name}" has no room for them at present` : 'too many are waiting';
}
