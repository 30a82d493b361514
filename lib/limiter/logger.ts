import { Logger } from '@nestjs/common';

export const logger = new Logger('RateLimit');

/** Runs the app's own code, and logs what it throws or rejects with. */
export async function logErrors(what: string, call: () => unknown): Promise<void> {
  try {
    await call();
  } catch (error) {
    logger.error(`${what} threw`, error instanceof Error ? error.stack : error);
  }
}

const logged = new WeakMap<object, Set<string>>();

/** For a problem that every request would repeat. It is logged once for each `subject` and `topic`. */
export function logOnce(
  level: 'warn' | 'error',
  subject: object,
  topic: string,
  message: string | (() => string),
): void {
  const topics = logged.get(subject) ?? new Set();
  if (!topics.has(topic)) logger[level](typeof message === 'string' ? message : message());
  logged.set(subject, topics.add(topic));
}
