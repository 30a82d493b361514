import type { EventEmitter } from 'node:events';
import { setImmediate as nextTurnOfTheLoop } from 'node:timers/promises';
import { within } from '../../core/within.js';
import { type Args, unknownNest } from '../../guard/nest.js';
import { onAbort } from '../../limiter/queue/on-abort.js';
import { onClose } from '../on-close.js';
import type { Broker, Delivery } from './delivery.js';

type Channel = EventEmitter &
  Record<PropertyKey, unknown> & { ack(message: unknown): void; waitForConfirms(): Promise<void> };

const CONFIRM_WITHIN_MS = 1000;
const ANSWERS: PropertyKey[] = ['ack', 'nack', 'reject'];

const channels = new WeakMap<Channel, { noAck: unknown; closed: AbortSignal; isOpen: boolean }>();

/** With `noAck: false`, a delivery lasts as long as its channel. Nothing can make the broker keep that open. */
export const rabbitmq: Broker = {
  serves: (server) => 'setupChannel' in server,
  owns: (context) => typeof context?.getChannelRef === 'function',
  expectsReply: (context) => context.getMessage().properties.replyTo !== undefined,

  adopt(server, closed) {
    const [handleMessage, close] = [server.handleMessage!.bind(server), server.close.bind(server)];
    let latest: Channel | undefined;
    // On Nest 11, a reply that is not confirmed yet when the channel closes is an unhandled rejection.
    server.close = async () => {
      await nextTurnOfTheLoop();
      if (latest) await within(CONFIRM_WITHIN_MS, latest.waitForConfirms()).catch(() => {});
      await nextTurnOfTheLoop();
      return close();
    };
    server.handleMessage = (message, channel: Channel) => {
      latest = channel;
      if (!channels.has(channel)) {
        const state = { noAck: (server as { noAck?: unknown }).noAck, closed, isOpen: true };
        channels.set(channel, state);
        onClose(channel, 'close', () => (state.isOpen = false));
      }
      return handleMessage(message, channel);
    };
  },

  deliveryOf(context): Delivery | undefined {
    const channel: Channel = context.getChannelRef();
    const state = channels.get(channel);
    if (state?.noAck === undefined) throw unknownNest('whether this RabbitMQ message must be acknowledged');
    // To acknowledge under `noAck: true` would close the channel.
    if (state.noAck) return undefined;
    const answer = new SingleAnswer(context, channel);
    return {
      get hasEnded() {
        return !state.isOpen || state.closed.aborted;
      },
      watch(onEnd) {
        const stops = [onClose(channel, 'close', onEnd), onAbort(state.closed, onEnd)];
        return () => stops.forEach((stop) => stop());
      },
      watchAnswers: () => answer.watch(),
      settle() {
        if (answer.claim()) acknowledge(channel, context.getMessage());
      },
      abandon: () => void answer.claim(),
    };
  },
};

/** Many apps have a filter that answers on every error. A second answer would close the channel, or lose the event. */
class SingleAnswer {
  private isGiven = false;

  constructor(
    private readonly context: Args[number],
    private readonly channel: Channel,
  ) {}

  /** From now on, the app gets a channel that passes on only the first answer for this message. */
  watch(): void {
    const { context, channel } = this;
    const answerWith =
      (name: PropertyKey) =>
      (...args: Args): void => {
        const isOurs = args[0] === context.getMessage();
        if (!isOurs || this.claim()) Reflect.apply(channel[name] as () => void, channel, args);
      };
    const watched = new Proxy(channel, {
      get: (_, name) => (ANSWERS.includes(name) ? answerWith(name) : channel[name]),
    });
    context.getChannelRef = () => watched;
  }

  /** Whether the caller is the first to answer. Later answers of the app are ignored. */
  claim(): boolean {
    if (this.isGiven) return false;
    this.isGiven = true;
    this.watch();
    return true;
  }
}

/** A channel that is closing takes no answer, and the broker delivers the message again. */
function acknowledge(channel: Channel, message: unknown): void {
  try {
    channel.ack(message);
  } catch (error) {
    if ((error as Error).name !== 'IllegalOperationError') throw error;
  }
}
