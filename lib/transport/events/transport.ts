import { of } from 'rxjs';
import type { Transport } from '../../guard/request/transport.js';
import { rpc } from '../rpc/transport.js';

/** A microservice's `@EventPattern`. An event has no sender to refuse. */
export const events: Transport = {
  ...rpc,
  // Its sender gets no answer.
  hasPassword: () => false,
  // To a broker, an error would mean that it should deliver the event again. On Kafka, Nest 11 needs a value.
  send: (refusal, args) => (dismissed.has(refusal) ? of(undefined) : rpc.send!(refusal, args)),
};

const dismissed = new WeakSet<object>();

/** Marks a refusal whose event has been dropped or given back, so that nothing more is done about it. */
export function dismiss<T extends object>(refusal: T): T {
  dismissed.add(refusal);
  return refusal;
}
