import type { Args } from '../../guard/nest.js';

/** What we use of Nest's microservice servers. */
export interface RpcServer {
  close(): unknown;
  unwrap<T>(): T;
  getHandlerByPattern(pattern: string): EventHandler | null;
  handleMessage?(...args: Args): unknown;
  sendMessage?(...args: Args): unknown;
}

/** Nest links the handlers of one pattern. */
export type EventHandler = ((...args: Args) => Promise<unknown>) & { readonly next?: EventHandler };

/** An event or a message that the broker keeps, and delivers again unless it is settled. */
export interface Delivery {
  /** Whether it has ended, so that only a new delivery may be handled. */
  readonly hasEnded: boolean;
  /** Keeps it alive, and calls the listener if it ends anyway. Returns a function that stops both. */
  watch(onEnd: () => void): () => void;
  /** Notes from now on whether the app answers the broker, so that `settle` does not answer a second time. */
  watchAnswers?(): void;
  /** We have refused it. The broker must go on to the next one, whatever the app's filters do. */
  settle(): void;
  /** We have given it up. The broker must deliver it again, whatever the app's filters do. */
  abandon(): void;
}

/** One kind of broker that has deliveries. */
export interface Broker {
  /** Whether this is Nest's server for the broker. Its `transportId` does not tell, because an app can set that. */
  serves(server: RpcServer): boolean;
  /** Whether Nest's context for a handler is one of this broker. */
  owns(context: Args[number]): boolean;
  /** Whether somebody waits for an answer. */
  expectsReply(context: Args[number]): boolean;
  /** Called once for each server. `closed` is aborted when that has begun to close. */
  adopt(server: RpcServer, closed: AbortSignal): void;
  /** Undefined if the broker has forgotten it already. */
  deliveryOf(context: Args[number]): Delivery | undefined;
}
