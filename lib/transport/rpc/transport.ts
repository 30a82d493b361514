import { throwError } from 'rxjs';
import { hasPasswordField } from '../../guard/request/callbacks/password.js';
import type { Transport } from '../../guard/request/transport.js';
import { payloadOf } from '../refusal.js';
import { injectedContextOf } from './injected-context.js';

/** A microservice's `@MessagePattern`. A handler's arguments are the payload and Nest's context. */
export const rpc: Transport = {
  hasGuards: true,
  request: ([payload]) => payload,
  // A message has no address, so without a `key` all of them are counted together.
  origin: () => undefined,
  hasPassword: ([payload]) => hasPasswordField(payload),
  response: () => undefined,
  scope: ([, context]) => context,
  hasLeft: () => false,
  onLeave: () => () => {},
  send: (refusal) => throwError(() => payloadOf(refusal)),

  quirks: { injectedRequest: injectedContextOf },
};
