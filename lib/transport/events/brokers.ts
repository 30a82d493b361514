// Finds the adapter for a server or a call. A broker that has none, such as NATS or MQTT, keeps nothing for us.
import type { Args } from '../../guard/nest.js';
import type { Transport } from '../../guard/request/transport.js';
import type { BrokerAdapter, Delivery, RpcContext, RpcServer } from './delivery.js';
import { kafka } from './kafka.js';
import { rabbitmq } from './rabbitmq.js';
import { followSharedPatterns } from './shared-pattern.js';
import { dismiss } from './transport.js';

const ADAPTERS: readonly BrokerAdapter[] = [kafka, rabbitmq];

const deliveries = new WeakMap<RpcContext, Delivery | undefined>();
const givenBack = new WeakSet<RpcContext>();

/** Undefined if no broker keeps this call. */
export function deliveryOf([, context]: Args): Delivery | undefined {
  const adapter = adapterFor(context);
  if (!adapter) return undefined;
  if (!deliveries.has(context)) deliveries.set(context, adapter.deliveryOf(context));
  return deliveries.get(context);
}

/** Nest also gives a `@MessagePattern` what was sent as an event. Only some brokers let us tell. */
export function wasSentAsEvent([, context]: Args): boolean {
  const adapter = adapterFor(context);
  return adapter !== undefined && !adapter.expectsReply(context);
}

function adapterFor(context: RpcContext): BrokerAdapter | undefined {
  return ADAPTERS.find((adapter) => adapter.ownsContext(context));
}

/**
 * Follows the deliveries of a server, if its broker has any.
 * @param appDropsEvents Whether the app has a limit that drops events.
 */
export function followDeliveries(server: RpcServer, closed: AbortSignal, appDropsEvents: () => boolean): void {
  const adapter = ADAPTERS.find((each) => each.ownsServer(server));
  if (!adapter) return;
  adapter.wrapServer(server, closed);
  followSharedPatterns(server, (args) => (appDropsEvents() ? deliveryOf(args) : undefined));
  sendNoReplyIfGivenBack(server);
}

/** The sender of such a message gets its reply from the next delivery. */
function sendNoReplyIfGivenBack(server: RpcServer): void {
  const sendMessage = server.sendMessage!.bind(server);
  server.sendMessage = async (...args) => {
    const context = args.at(-1);
    return givenBack.has(context) ? undefined : sendMessage(...args);
  };
}

/** The members that a transport needs if its calls may come from a broker. A wait then ends with its delivery. */
export const fromBroker: Pick<Transport, 'hasLeft' | 'onLeave' | 'broker'> = {
  hasLeft: (args) => deliveryOf(args)?.hasEnded ?? false,
  onLeave(args, listener) {
    const delivery = deliveryOf(args);
    return delivery ? delivery.keepAlive(listener) : () => {};
  },
  broker: {
    giveBack(args, refusal) {
      const [, context] = args;
      givenBack.add(context);
      deliveryOf(args)!.giveBack();
      return dismiss(refusal);
    },
    acknowledge: (args) => deliveryOf(args)?.acknowledge(),
  },
};
