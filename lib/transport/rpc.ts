import { throwError } from 'rxjs';
import { payloadOf } from './refusal.js';
import type { Transport } from './transport.js';

/** A microservice's `@MessagePattern`. */
export const rpc: Transport = {
  hasAppLimits: false,
  request: (args) => args[0],
  // A message has no address, so without a `key` all of them are counted together.
  origin: () => undefined,
  mayCarryPassword: () => true,
  response: () => undefined,
  scope: (args) => args[1],
  hasLeft: () => false,
  onLeave: () => () => {},
  send: (refusal) => throwError(() => payloadOf(refusal)),
};
