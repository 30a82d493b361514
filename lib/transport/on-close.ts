import type { EventEmitter } from 'node:events';

const LISTENERS = new WeakMap<EventEmitter, Set<() => void>>();

/**
 * Listens for the event that ends a socket or a call, and returns a function that stops listening. Many calls can
 * wait on one socket, and Node would warn of a leak if each had a listener of its own.
 */
export function onClose(emitter: EventEmitter | undefined, event: string, listener: () => void): () => void {
  if (typeof emitter?.once !== 'function') return () => {};
  const listeners = LISTENERS.get(emitter) ?? new Set();
  if (!LISTENERS.has(emitter)) {
    LISTENERS.set(emitter, listeners);
    emitter.once(event, () => listeners.forEach((each) => each()));
  }
  listeners.add(listener);
  return () => void listeners.delete(listener);
}
