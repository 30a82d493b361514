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
  logger.error(`${what} threw`, escaped(error) + stackFramesOf(error));
}

/** The stack without the message at its start, which may hold a client's text. */
function stackFramesOf(error: unknown): string {
  if (!types.isNativeError(error)) return '';
  const { stack, message } = error;
  if (!stack?.includes(message)) return '';
  return stack.slice(stack.indexOf(message) + message.length);
}

/** Runs the app's own code, and logs what it throws or rejects with. */
export async function logErrors(what: string, call: () => unknown): Promise<void> {
  try {
    await call();
  } catch (error) {
    logError(what, error);
  }
}

const loggedTopics = new WeakMap<object, Set<string>>();

/** For a problem that every request would repeat. It is logged once for each `subject` and `topic`. */
export function logOnce(
  level: 'warn' | 'error',
  subject: object,
  topic: string,
  message: string | (() => string),
): void {
  const topics = loggedTopics.get(subject) ?? new Set();
  if (topics.has(topic)) return;
  logger[level](typeof message === 'string' ? message : message());
  topics.add(topic);
  loggedTopics.set(subject, topics);
}
