import type { Args } from '../nest.js';
import type { Transport } from './transport.js';

/** Calls the listener when the client leaves, or at once if it has left already. Returns a function that stops listening. */
export function whenLeft(transport: Transport, args: Args, listener: () => void): () => void {
  if (!transport.hasLeft(args)) return transport.onLeave(args, listener);
  listener();
  return () => {};
}
