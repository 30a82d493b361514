import type { Args } from '../../guard/nest.js';

/** What we use of Nest's microservice servers. */
export interface RpcServer {
  readonly transportId?: number | symbol;
  close(): unknown;
  unwrap<T>(): T;
  handleMessage?(...args: Args): unknown;
  sendMessage?(...args: Args): unknown;
}

/** An event or a message that the broker keeps, and delivers again unless it is settled. */
export interface Delivery {
  /** Whether it has ended, so that only a new delivery may be handled. */
  readonly hasEnded: boolean;
  /** Keeps it alive, and calls the listener if it ends anyway. Returns a function that stops both. */
  watch(onEnd: () => void): () => void;
  /** We have refused it. The broker must go on to the next one, whatever the app's filters do. */
  settle(): void;
  /** We have given it up. The broker must deliver it again, whatever the app's filters do. */
  abandon(): void;
}

/** One kind of broker that has deliveries. */
export interface Broker {
  /** Nest's number for its transport. */
  readonly transportId: number;
  /** Whether Nest's context for a handler is one of this broker. */
  owns(context: Args[number]): boolean;
  /** Whether somebody waits for an answer. */
  expectsReply(context: Args[number]): boolean;
  /** Called once for each server. `closed` is aborted when that has begun to close. */
  adopt(server: RpcServer, closed: AbortSignal): void;
  /** Undefined if the broker has forgotten it already. */
  deliveryOf(context: Args[number]): Delivery | undefined;
}
