import type { EventEmitter } from 'node:events';

/** Not on the emitter itself: sockets of two shapes slow down Node's own code, for every request. */
const listenersOf = new WeakMap<EventEmitter, Set<() => void>>();

/**
 * Listens for the event that ends a socket or a call, and returns a function that stops listening. Many calls can
 * wait on one socket, and Node would warn of a leak if each had a listener of its own.
 */
export function onClose(emitter: EventEmitter | undefined, event: string, listener: () => void): () => void {
  if (typeof emitter?.once !== 'function') return () => {};
  const listeners = listenersOf.get(emitter) ?? listenTo(emitter, event);
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function listenTo(emitter: EventEmitter, event: string): Set<() => void> {
  const listeners = new Set<() => void>();
  emitter.once(event, () => listeners.forEach((each) => each()));
  listenersOf.set(emitter, listeners);
  return listeners;
}
