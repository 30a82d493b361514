import { throwError } from 'rxjs';
import type { Args } from '../../guard/nest.js';
import { hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Transport } from '../../guard/request/transport.js';
import { payloadOf } from '../refusal.js';

/** A microservice's `@MessagePattern`. */
export const rpc: Transport = {
  hasGuards: true,
  request: (args) => args[0],
  // A message has no address, so without a `key` all of them are counted together.
  origin: () => undefined,
  hasPassword: ([payload]) => hasPasswordField(payload),
  response: () => undefined,
  scope: (args) => args[1],
  hasLeft: () => false,
  onLeave: () => () => {},
  send: (refusal) => throwError(() => payloadOf(refusal)),
  quirks: { injectedRequest: injectedContextOf },
};

const injectedContexts = new WeakMap<Args, object>();

/** In the shape of Nest's `RequestContext`. A guard is not given Nest's own. */
export function injectedContextOf(args: Args): object {
  const [data, context] = args;
  const pattern: unknown = context?.getPattern?.();
  const injected = {
    pattern,
    data,
    context,
    getPattern: () => pattern,
    getData: () => data,
    getContext: () => context,
  };
  if (!injectedContexts.has(args)) injectedContexts.set(args, injected);
  return injectedContexts.get(args)!;
}
