// What a broker's adapter must provide. kafka.ts and rabbitmq.ts are the two that we have.
import type { Args } from '../../guard/nest.js';

/** What we use of Nest's microservice servers. */
export interface RpcServer {
  close(): unknown;
  unwrap<T>(): T;
  getHandlerByPattern(pattern: string): EventHandler | null;
  handleMessage?(...args: Args): unknown;
  sendMessage?(...args: Args): unknown;
}

/** A handler's second argument, such as Nest's `KafkaContext` or `RmqContext`. */
export type RpcContext = Args[number];

/** Nest links the handlers of one pattern. */
export type EventHandler = ((...args: Args) => Promise<unknown>) & { readonly next?: EventHandler };

/** An event or a message that the broker keeps, and delivers again unless it is acknowledged. */
export interface Delivery {
  /** Whether the broker has taken it back. Then it must not be handled, because it will be delivered again. */
  readonly hasEnded: boolean;
  /** Keeps the delivery alive, and calls the listener if it ends anyway. Returns a function that stops both. */
  keepAlive(onEnd: () => void): () => void;
  /** Notes from now on whether the app answers the broker, so that `acknowledge` does not answer a second time. */
  watchAnswers?(): void;
  /** We have refused it. The broker must go on to the next one, whatever the app's filters do. */
  acknowledge(): void;
  /** We could not wait any longer. The broker must deliver it again, whatever the app's filters do. */
  giveBack(): void;
}

/** What we know of one kind of broker that has deliveries. */
export interface BrokerAdapter {
  /** Whether this is Nest's server for the broker. Its `transportId` does not tell, because an app can set that. */
  ownsServer(server: RpcServer): boolean;
  ownsContext(context: RpcContext): boolean;
  /** Whether the sender waits for a reply. */
  expectsReply(context: RpcContext): boolean;
  /** Wraps the server's methods, in order to follow its deliveries. `closed` is aborted when it has begun to close. */
  wrapServer(server: RpcServer, closed: AbortSignal): void;
  /** Undefined if the broker has forgotten the message already. */
  deliveryOf(context: RpcContext): Delivery | undefined;
}
