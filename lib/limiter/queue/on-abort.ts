import { shareListener } from '../../core/shared-listener.js';

/** Listens to a signal, and returns a function that stops listening. `AbortSignal.any` leaks on Node 20 if it lives long. */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  return shareListener(signal, (notify) => signal.addEventListener('abort', notify, { once: true }), listener);
}
