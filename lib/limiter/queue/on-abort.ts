import { shareListener } from '../../core/shared-listener.js';

/**
 * Listens to a signal, and returns a function that stops listening. We do not use `AbortSignal.any`, because on Node 20
 * it leaks memory when a signal lives long.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  return shareListener(signal, (notify) => signal.addEventListener('abort', notify, { once: true }), listener);
}
