import type { Args } from '../../guard/nest.js';

/** What we use of Nest's microservice servers. */
export interface RpcServer {
  readonly transportId?: number | symbol;
  close(): unknown;
  unwrap<T>(): T;
}

/** An event that the broker keeps until it is acknowledged. */
export interface Delivery {
  /** Whether the broker has delivered it before. */
  readonly isRepeat: boolean;
  /** From now on, only we answer the broker about this event. */
  takeOver(): { acknowledge(): void; requeue(): void };
}

const RABBITMQ = 5;
const ANSWERS: PropertyKey[] = ['ack', 'nack', 'reject'];

/** Only RabbitMQ with `noAck: false` has one. To acknowledge under `noAck: true` would close the channel. */
export function deliveryOf([, context]: Args, servers: readonly RpcServer[]): Delivery | undefined {
  if (typeof context?.getChannelRef !== 'function') return undefined;
  const channel = context.getChannelRef();
  const candidates = servers.filter(({ transportId }) => transportId === RABBITMQ);
  const server =
    candidates.length === 1 ? candidates[0] : candidates.find((each) => connectionOf(each) === channel.connection);
  const noAck: unknown = (server as { noAck?: unknown } | undefined)?.noAck;
  if (noAck === undefined) {
    throw new Error('Nest does not say whether this RabbitMQ event must be acknowledged. Please report this as a bug.');
  }
  return noAck ? undefined : { isRepeat: context.getMessage().fields.redelivered, takeOver: () => takeOver(context) };
}

function takeOver(context: Args[number]): ReturnType<Delivery['takeOver']> {
  const [channel, message] = [context.getChannelRef(), context.getMessage()];
  // Many apps have a filter that answers on every error. A second answer would close the channel, or lose the event.
  const ignore = (): void => {};
  const ignoring = new Proxy(channel, { get: (_, name) => (ANSWERS.includes(name) ? ignore : channel[name]) });
  context.getChannelRef = () => ignoring;
  return {
    acknowledge: () => unlessClosed(() => channel.ack(message)),
    requeue: () => unlessClosed(() => channel.nack(message, false, true)),
  };
}

/** When a channel closes, the broker takes its events back by itself. */
function unlessClosed(answer: () => void): void {
  try {
    answer();
  } catch (error) {
    if ((error as Error).name !== 'IllegalOperationError') throw error;
  }
}

function connectionOf(server: RpcServer): unknown {
  return server.unwrap<{ connection?: { connection?: unknown } }>().connection?.connection;
}
