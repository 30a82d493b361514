import { EMPTY } from 'rxjs';
import { rpc } from './rpc.js';
import type { Args, Transport } from './transport.js';

/** A microservice's `@EventPattern`. An event has no sender to refuse. */
export const events: Transport = {
  ...rpc,
  // To a broker, an error would mean that it should deliver the event again.
  send: (refusal, args) => (dismissed.has(refusal) ? EMPTY : rpc.send!(refusal, args)),
};

const dismissed = new WeakSet<object>();

/** Marks a refusal whose event has been dropped or given back, so that nothing more is done about it. */
export function dismiss<T extends object>(refusal: T): T {
  dismissed.add(refusal);
  return refusal;
}

/** What we use of Nest's microservice servers. */
export interface RpcServer {
  readonly transportId?: number | symbol;
  close(): unknown;
  unwrap<T>(): T;
}

/** An event that the broker keeps until it is acknowledged. */
export interface Delivery {
  acknowledge(): void;
  requeue(): void;
}

const RABBITMQ = 5;

/** Only RabbitMQ with `noAck: false` has one. To acknowledge under `noAck: true` would close the channel. */
export function deliveryOf([, context]: Args, servers: readonly RpcServer[]): Delivery | undefined {
  if (typeof context?.getChannelRef !== 'function') return undefined;
  const [channel, message] = [context.getChannelRef(), context.getMessage()];
  const candidates = servers.filter(({ transportId }) => transportId === RABBITMQ);
  const server =
    candidates.length === 1 ? candidates[0] : candidates.find((each) => connectionOf(each) === channel.connection);
  const noAck: unknown = (server as { noAck?: unknown } | undefined)?.noAck;
  if (noAck === undefined) {
    throw new Error('Nest does not say whether this RabbitMQ event must be acknowledged. Please report this as a bug.');
  }
  return noAck
    ? undefined
    : { acknowledge: () => channel.ack(message), requeue: () => channel.nack(message, false, true) };
}

function connectionOf(server: RpcServer): unknown {
  return server.unwrap<{ connection?: { connection?: unknown } }>().connection?.connection;
}
