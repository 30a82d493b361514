import { of } from 'rxjs';
import type { Transport } from '../../guard/request/transport.js';
import { rpc } from '../rpc/transport.js';

const dismissed = new WeakSet<object>();

/** A microservice's `@EventPattern`. An event has no sender to refuse. binding.ts adds what belongs to one app. */
export const events: Transport = {
  ...rpc,
  // The sender gets no answer, so it cannot guess a password.
  hasPassword: () => false,
  send(refusal, args) {
    // To a broker, an error would mean that it should deliver the event again. On Kafka, Nest 11 needs a value.
    if (dismissed.has(refusal)) return of(undefined);
    return rpc.send!(refusal, args);
  },
};

/** Marks a refusal whose event has been dropped or given back, so that nothing more is done about it. */
export function dismiss<T extends object>(refusal: T): T {
  dismissed.add(refusal);
  return refusal;
}
