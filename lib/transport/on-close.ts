import type { EventEmitter } from 'node:events';

/** On the emitter itself, because a WeakMap with an entry for every response slows the garbage collector. */
const LISTENERS = Symbol('nestjs-buckets:listeners');
type Emitter = EventEmitter & { [LISTENERS]?: Set<() => void> };

/**
 * Listens for the event that ends a socket or a call, and returns a function that stops listening. Many calls can
 * wait on one socket, and Node would warn of a leak if each had a listener of its own.
 */
export function onClose(emitter: Emitter | undefined, event: string, listener: () => void): () => void {
  if (typeof emitter?.once !== 'function') return () => {};
  const listeners = emitter[LISTENERS] ?? listenTo(emitter, event);
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function listenTo(emitter: Emitter, event: string): Set<() => void> {
  const listeners = new Set<() => void>();
  emitter.once(event, () => listeners.forEach((each) => each()));
  return (emitter[LISTENERS] = listeners);
}
