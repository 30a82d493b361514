import type { Id } from '../../core/id.js';
import { Unreachable } from '../store.js';
import { isMisconfiguration } from './errors.js';
import type { Script } from './lua/script.js';
import type { RedisStore } from './redis.store.js';
import { scriptCall } from './script-call.js';

/** A call of a script whose argument and reply are JSON. */
export interface JsonCall {
  readonly script: Script;
  /** The call goes to the server of the first one. */
  readonly keys: readonly Id[];
  readonly request: object;
  /** For a script that needs more than decisions do: a sentence that says which commands the ACL must allow. */
  readonly aclAdvice?: string;
  /** See `RedisStore.request`. It is true by default. */
  readonly followsMove?: boolean;
}

/** Rejects with `Unreachable` if a later try may work, and with an `Error` if it will not. */
export async function callWithJson<Reply>(store: RedisStore, call: JsonCall): Promise<Reply> {
  const { script, keys, request, followsMove = true, aclAdvice = 'Redis has rejected our script' } = call;
  try {
    const encoded = scriptCall(script, keys, () => Buffer.from(JSON.stringify(request)));
    const reply = await store.request(encoded, followsMove);
    return JSON.parse(reply.toString()) as Reply;
  } catch (failure) {
    if (failure instanceof Unreachable) throw failure;
    const error = failure as Error;
    if (isMisconfiguration(error)) throw new Error(`${aclAdvice} (${error.message}).`, { cause: failure });
    // Any other error, such as READONLY or MOVED, will pass.
    throw new Unreachable(error.message);
  }
}
