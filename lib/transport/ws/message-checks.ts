// A client may send a message and close at once. Its handler must not run after `handleDisconnect` has cleaned up.
import { sharePause } from '../pause.js';

interface Checks {
  /** Undefined while none is under way. */
  ended?: Promise<void>;
}

const checksByClient = new WeakMap<object, Checks>();

/** One of the client's messages is being checked, until the function that this returns is called. */
export function noteCheck(client: object): () => void {
  const checks = checksByClient.get(client) ?? {};
  checksByClient.set(client, checks);
  return sharePause(checks, () => {
    let onEnd: () => void;
    checks.ended = new Promise((resolve) => (onEnd = resolve));
    return () => {
      checks.ended = undefined;
      onEnd();
    };
  });
}

/** Calls the function once the client's messages have been checked, which may be at once. */
export function afterChecks(client: object, call: () => unknown): unknown {
  const ended = checksByClient.get(client)?.ended;
  return ended ? ended.then(call) : call();
}
