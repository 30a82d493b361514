import type { EventEmitter } from 'node:events';
import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { within } from '../../core/within.js';
import { type Args, unknownNest } from '../../guard/nest.js';
import { onAbort } from '../../limiter/queue/on-abort.js';
import { onClose } from '../leaving.js';
import type { BrokerAdapter, Delivery, RpcContext, RpcServer } from './delivery.js';

/** What we use of a channel from amqplib. */
interface Channel extends EventEmitter {
  ack(message: unknown): void;
  waitForConfirms(): Promise<void>;
}

interface ChannelState {
  /** The server's option. It is undefined only if Nest has changed. */
  readonly noAck: unknown;
  readonly serverClosed: AbortSignal;
  isOpen: boolean;
}

const CONFIRM_WITHIN_MS = 1000;
/** The methods of a channel that answer the broker. */
const ANSWERS: PropertyKey[] = ['ack', 'nack', 'reject'];

const channels = new WeakMap<Channel, ChannelState>();

/** With `noAck: false`, a delivery lasts as long as its channel. Nothing can make the broker keep a channel open. */
export const rabbitmq: BrokerAdapter = {
  ownsServer: (server) => 'setupChannel' in server,
  ownsContext: (context) => typeof context?.getChannelRef === 'function',
  expectsReply: (context) => context.getMessage().properties.replyTo !== undefined,

  wrapServer(server, closed) {
    let latestChannel: Channel | undefined;

    const handleMessage = server.handleMessage!.bind(server);
    server.handleMessage = (message, channel: Channel) => {
      latestChannel = channel;
      if (!channels.has(channel)) followChannel(channel, server, closed);
      return handleMessage(message, channel);
    };

    // On Nest 11, a reply that is not confirmed yet when the channel closes is an unhandled rejection.
    const close = server.close.bind(server);
    server.close = async () => {
      await nextTurnOfTheLoop();
      if (latestChannel) await within(CONFIRM_WITHIN_MS, latestChannel.waitForConfirms()).catch(() => {});
      await nextTurnOfTheLoop();
      return close();
    };
  },

  deliveryOf(context) {
    const channel: Channel = context.getChannelRef();
    const state = channels.get(channel);
    if (state?.noAck === undefined) throw unknownNest('whether this RabbitMQ message must be acknowledged');
    // To acknowledge under `noAck: true` would close the channel.
    return state.noAck ? undefined : new RabbitDelivery(context, channel, state);
  },
};

function followChannel(channel: Channel, server: RpcServer, serverClosed: AbortSignal): void {
  const state: ChannelState = { noAck: Reflect.get(server, 'noAck'), serverClosed, isOpen: true };
  channels.set(channel, state);
  onClose(channel, 'close', () => {
    state.isOpen = false;
  });
}

/**
 * Many apps have a filter that answers the broker on every error. A second answer would close the channel, or lose the
 * event. So once we may answer, only the first answer counts, whether it is ours or the app's.
 */
class RabbitDelivery implements Delivery {
  private isAnswered = false;

  constructor(
    private readonly context: RpcContext,
    private readonly channel: Channel,
    private readonly state: ChannelState,
  ) {}

  get hasEnded(): boolean {
    return !this.state.isOpen || this.state.serverClosed.aborted;
  }

  keepAlive(onEnd: () => void): () => void {
    const stopWatchingChannel = onClose(this.channel, 'close', onEnd);
    const stopWatchingServer = onAbort(this.state.serverClosed, onEnd);
    return () => {
      stopWatchingChannel();
      stopWatchingServer();
    };
  }

  /** From now on, the app gets a channel whose answers pass through `answerForApp`. */
  watchAnswers(): void {
    const watchedChannel = new Proxy(this.channel, {
      get: (channel, name) => {
        if (!ANSWERS.includes(name)) return Reflect.get(channel, name);
        return (...args: Args) => this.answerForApp(name, args);
      },
    });
    this.context.getChannelRef = () => watchedChannel;
  }

  acknowledge(): void {
    if (this.isAnswered) return;
    this.ignoreLaterAnswers();
    try {
      this.channel.ack(this.context.getMessage());
    } catch (error) {
      // A channel that is closing takes no answer, and the broker delivers the message again.
      if ((error as Error).name !== 'IllegalOperationError') throw error;
    }
  }

  /** The broker delivers again what has no answer when its channel closes. */
  giveBack(): void {
    this.ignoreLaterAnswers();
  }

  private answerForApp(method: PropertyKey, args: Args): void {
    const [message] = args;
    if (message === this.context.getMessage()) {
      if (this.isAnswered) return;
      this.isAnswered = true;
    }
    Reflect.apply(Reflect.get(this.channel, method), this.channel, args);
  }

  private ignoreLaterAnswers(): void {
    this.isAnswered = true;
    this.watchAnswers();
  }
}
