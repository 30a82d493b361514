import { throwError } from 'rxjs';
import type { Transport } from '../../guard/request/transport.js';
import { payloadOf } from '../refusal.js';

/** A microservice's `@MessagePattern`. */
export const rpc: Transport = {
  hasGuards: true,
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
