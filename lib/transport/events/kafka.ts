import { unknownNest } from '../../guard/nest.js';
import { onAbort } from '../../limiter/queue/on-abort.js';
import type { Broker, Delivery } from './delivery.js';

type Heartbeat = () => Promise<void>;

/** kafkajs sends only those that its `heartbeatInterval` calls for. */
const HEARTBEAT_MS = 250;

/** By the record's heartbeat function, which both kafkajs's payload and Nest's context have. */
const deliveries = new WeakMap<Heartbeat, KafkaDelivery>();

/** kafkajs commits a record if its handler returns, and fetches it again if that throws. */
export const kafka: Broker = {
  serves: (server) => 'assignCorrelationIdHeader' in server,
  owns: (context) => typeof context?.getHeartbeat === 'function',
  expectsReply(context) {
    const { headers } = context.getMessage();
    return Boolean(headers?.kafka_correlationId && headers.kafka_replyTopic);
  },

  // Around the app's filters, which could otherwise turn one of those into the other.
  adopt(server, closed) {
    const handleMessage = server.handleMessage!.bind(server);
    server.handleMessage = async (payload: { heartbeat: Heartbeat }) => {
      const delivery = new KafkaDelivery(payload.heartbeat, closed);
      deliveries.set(payload.heartbeat, delivery);
      try {
        await handleMessage(payload);
      } catch (error) {
        if (!delivery.fate) throw error;
      }
      if (delivery.fate === 'abandoned') throw delivery.cause;
    };
  },

  deliveryOf(context) {
    const delivery = deliveries.get(context.getHeartbeat());
    if (!delivery) throw unknownNest('which Kafka consumer this record is from');
    return delivery;
  },
};

class KafkaDelivery implements Delivery {
  fate: 'settled' | 'abandoned' | undefined;
  private failure: unknown;

  constructor(
    private readonly heartbeat: Heartbeat,
    private readonly closed: AbortSignal,
  ) {}

  get hasEnded(): boolean {
    return this.failure !== undefined || this.closed.aborted;
  }

  /** kafkajs needs its own error back, to know that it must join the group again. */
  get cause(): unknown {
    return this.failure ?? new Error('The app is closing, so a record that waited for its rate limit stays in Kafka.');
  }

  watch(onEnd: () => void): () => void {
    let isWatching = true;
    const beat = (): Promise<void> =>
      this.heartbeat().catch((error) => {
        if (!isWatching) return;
        this.failure = error;
        onEnd();
      });
    const timer = setInterval(beat, HEARTBEAT_MS);
    const stopListening = onAbort(this.closed, onEnd);
    return () => {
      isWatching = false;
      clearInterval(timer);
      stopListening();
    };
  }

  settle(): void {
    this.fate = 'settled';
  }

  abandon(): void {
    this.fate = 'abandoned';
  }
}
