import { logger } from '../../limiter/logger.js';
import { RateLimitException } from '../../limiter/rate-limit.exception.js';

const LOG_EVERY_MS = 1000;

/** Reports the events that could not wait for their limits, in one line a second for each cause. */
export class EventLog {
  private readonly counts = new Map<string, { handled: number; kept: number; example: string }>();
  private timer: NodeJS.Timeout | undefined;

  count(outcome: 'handled' | 'kept', error: unknown, isClosing: boolean): void {
    const cause = causeOf(error, isClosing);
    const counts = this.counts.get(cause) ?? { handled: 0, kept: 0, example: exampleOf(error) };
    counts[outcome]++;
    this.counts.set(cause, counts);
    this.timer ??= setTimeout(() => this.flush(), LOG_EVERY_MS).unref();
  }

  flush(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const [cause, { handled, kept, example }] of this.counts) {
      logger.warn(
        `Events could not wait for their rate limit, because ${cause}${example}. ` +
          `Handled at once: ${handled}. Kept for later: ${kept}.`,
      );
    }
    this.counts.clear();
  }
}

function causeOf(error: unknown, isClosing: boolean): string {
  if (!(error instanceof RateLimitException)) return 'a callback failed';
  const { reason, capacity, name } = error.decision;
  if (reason === 'too-costly')
    return capacity > 0 ? `their cost can never fit "${name}"` : `"${name}" has a capacity of 0`;
  return isClosing ? 'the app is closing' : 'too many are waiting';
}

/** It is not part of the cause, because a message can be different for every event. */
function exampleOf(error: unknown): string {
  return error instanceof RateLimitException ? '' : ` (${(error as Error)?.message})`;
}
