import type { Args } from '../../guard/nest.js';
import type { Transport } from '../../guard/request/transport.js';
import type { Delivery, RpcServer } from './delivery.js';
import { kafka } from './kafka.js';
import { rabbitmq } from './rabbitmq.js';
import { followSharedPatterns } from './shared-pattern.js';
import { dismiss } from './transport.js';

const BROKERS = [kafka, rabbitmq];

/** By Nest's context. */
const deliveries = new WeakMap<object, Delivery | undefined>();
const abandoned = new WeakSet<object>();

export function deliveryOf([, context]: Args): Delivery | undefined {
  const broker = BROKERS.find((each) => each.owns(context));
  if (broker && !deliveries.has(context)) deliveries.set(context, broker.deliveryOf(context));
  return broker && deliveries.get(context);
}

/** Nest gives a `@MessagePattern` also what was sent as an event. Only some brokers let us tell. */
export function isEvent([, context]: Args): boolean {
  return BROKERS.some((broker) => broker.owns(context) && !broker.expectsReply(context));
}

/** @param mayDrop Whether the app has a limit that drops events. */
export function adoptBroker(server: RpcServer, closed: AbortSignal, mayDrop: () => boolean): void {
  const broker = BROKERS.find((each) => each.serves(server));
  if (!broker) return;
  broker.adopt(server, closed);
  followSharedPatterns(server, (args) => (mayDrop() ? deliveryOf(args) : undefined));
  // The answer belongs to the next delivery.
  const sendMessage = server.sendMessage!.bind(server);
  server.sendMessage = async (...args) => (abandoned.has(args.at(-1)) ? undefined : sendMessage(...args));
}

/** A wait never outlives its delivery. */
export const followingDelivery: Pick<Transport, 'hasLeft' | 'onLeave' | 'broker'> = {
  hasLeft: (args) => deliveryOf(args)?.hasEnded ?? false,
  onLeave: (args, listener) => deliveryOf(args)?.watch(listener) ?? (() => {}),
  broker: {
    giveBack(args, refusal) {
      abandoned.add(args[1]);
      deliveryOf(args)!.abandon();
      return dismiss(refusal);
    },
    settle: (args) => deliveryOf(args)?.settle(),
  },
};
