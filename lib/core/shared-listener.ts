/** We add no property to the source. Sockets would then have two shapes in V8, which slows Node for every request. */
const listenersOf = new WeakMap<object, Set<() => void>>();

/**
 * Adds a listener for the one event that ends `source`, and returns a function that removes it. Many calls can wait on
 * one source, and Node would warn of a leak if each had a listener of its own. So `subscribe` is called only once.
 */
export function shareListener(
  source: object,
  subscribe: (notify: () => void) => void,
  listener: () => void,
): () => void {
  const listeners = listenersOf.get(source) ?? listenTo(source, subscribe);
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function listenTo(source: object, subscribe: (notify: () => void) => void): Set<() => void> {
  const listeners = new Set<() => void>();
  subscribe(() => listeners.forEach((listener) => listener()));
  listenersOf.set(source, listeners);
  return listeners;
}
