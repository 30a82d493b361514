// A client may send a message and close at once. Its handler must not run after `handleDisconnect` has cleaned up.
// So we pause `handleDisconnect` while we check any of the client's messages.
import { Deferred } from '../deferred.js';
import { sharePause } from '../pause.js';
import type { Client } from './client.js';

interface Checks {
  /** Undefined while no check is under way. */
  allEnded?: Promise<void>;
}

const checksByClient = new WeakMap<Client, Checks>();

/** Notes that one of the client's messages is being checked. Returns a function to call when that check has ended. */
export function beginCheck(client: Client): () => void {
  const checks = checksByClient.get(client) ?? {};
  checksByClient.set(client, checks);

  return sharePause(checks, () => {
    const allEnded = new Deferred();
    checks.allEnded = allEnded.promise;
    return () => {
      checks.allEnded = undefined;
      allEnded.resolve();
    };
  });
}

/** Calls the function once the client's messages have been checked, which may be at once. */
export function afterChecks(client: Client, call: () => unknown): unknown {
  const allEnded = checksByClient.get(client)?.allEnded;
  return allEnded ? allEnded.then(call) : call();
}
