import { inspect, types } from 'node:util';
import { Logger } from '@nestjs/common';

export const logger = new Logger('RateLimit');

const LONGEST_QUOTE = 300;

/** An error or a value that may hold a client's text, quoted on one line. */
export function escaped(value: unknown): string {
  const shown = types.isNativeError(value) ? `${value.name}: ${value.message}` : value;
  return inspect(shown, { breakLength: Infinity, compact: true, depth: 0, maxStringLength: LONGEST_QUOTE });
}

/** Logs what the app's own code threw. The message is escaped, and the rest of the stack follows it. */
export function logError(what: string, error: unknown): void {
  const { stack, message } = types.isNativeError(error) ? error : { stack: undefined, message: '' };
  const frames = stack?.includes(message) ? stack.slice(stack.indexOf(message) + message.length) : '';
  logger.error(`${what} threw`, escaped(error) + frames);
}

/** Runs the app's own code, and logs what it throws or rejects with. */
export async function logErrors(what: string, call: () => unknown): Promise<void> {
  try {
    await call();
  } catch (error) {
    logError(what, error);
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
