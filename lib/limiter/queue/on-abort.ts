const LISTENERS = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Listens to a signal, and returns a function that stops listening. Many calls can share one signal, and Node would
 * warn of a leak if each had a listener of its own. `AbortSignal.any` really leaks on Node 20 if the signal lives long.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = LISTENERS.get(signal) ?? new Set();
  if (!LISTENERS.has(signal)) {
    LISTENERS.set(signal, listeners);
    signal.addEventListener('abort', () => listeners.forEach((each) => each()), { once: true });
  }
  listeners.add(listener);
  return () => void listeners.delete(listener);
}
