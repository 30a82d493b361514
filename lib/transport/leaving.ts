// How a transport hears that a client has left.
import type { EventEmitter } from 'node:events';
import { shareListener } from '../core/shared-listener.js';

/** Listens for the event that ends a socket or a call, and returns a function that stops listening. */
export function onClose(emitter: EventEmitter | undefined, event: string, listener: () => void): () => void {
  if (typeof emitter?.once !== 'function') return () => {};
  return shareListener(emitter, (notify) => emitter.once(event, notify), listener);
}
