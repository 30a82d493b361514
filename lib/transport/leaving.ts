// How a transport hears that a client has left.
import type { EventEmitter } from 'node:events';
import { shareListener } from '../core/shared-listener.js';
import type { Args } from '../guard/nest.js';
import type { Transport } from '../guard/request/transport.js';

/** Listens for the event that ends a socket or a call, and returns a function that stops listening. */
export function onClose(emitter: EventEmitter | undefined, event: string, listener: () => void): () => void {
  if (typeof emitter?.once !== 'function') return () => {};
  return shareListener(emitter, (notify) => emitter.once(event, notify), listener);
}

/** Calls the listener when the client leaves, or at once if it has left already. */
export function whenLeft(transport: Transport, args: Args, listener: () => void): void {
  if (transport.hasLeft(args)) listener();
  else transport.onLeave(args, listener);
}
