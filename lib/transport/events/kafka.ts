import { unknownNest } from '../../guard/nest.js';
import { onAbort } from '../../limiter/queue/on-abort.js';
import type { BrokerAdapter, Delivery } from './delivery.js';

type Heartbeat = () => Promise<void>;

/** How often we ask for a heartbeat. kafkajs sends only those that its `heartbeatInterval` calls for. */
const HEARTBEAT_MS = 250;

/** By the record's heartbeat function, which both kafkajs's payload and Nest's context have. */
const deliveries = new WeakMap<Heartbeat, KafkaDelivery>();

/** kafkajs commits a record if its handler returns, and fetches it again if that throws. */
export const kafka: BrokerAdapter = {
  ownsServer: (server) => 'assignCorrelationIdHeader' in server,
  ownsContext: (context) => typeof context?.getHeartbeat === 'function',
  expectsReply(context) {
    const { headers } = context.getMessage();
    return Boolean(headers?.kafka_correlationId && headers.kafka_replyTopic);
  },

  // Our wrapper is outside the app's filters, which could otherwise turn a return into a throw, or the reverse.
  wrapServer(server, closed) {
    const handleMessage = server.handleMessage!.bind(server);
    server.handleMessage = async (payload: { heartbeat: Heartbeat }) => {
      const delivery = new KafkaDelivery(payload.heartbeat, closed);
      deliveries.set(payload.heartbeat, delivery);

      try {
        await handleMessage(payload);
      } catch (error) {
        if (!delivery.fate) throw error;
      }
      if (delivery.fate === 'given back') throw delivery.reasonForEnd;
    };
  },

  deliveryOf(context) {
    const delivery = deliveries.get(context.getHeartbeat());
    if (!delivery) throw unknownNest('which Kafka consumer this record is from');
    return delivery;
  },
};

class KafkaDelivery implements Delivery {
  /** Undefined unless we have decided what becomes of the record. */
  fate: 'acknowledged' | 'given back' | undefined;
  private heartbeatError: unknown;

  constructor(
    private readonly heartbeat: Heartbeat,
    private readonly closed: AbortSignal,
  ) {}

  get hasEnded(): boolean {
    return this.heartbeatError !== undefined || this.closed.aborted;
  }

  /** kafkajs needs its own error back, to know that it must join the group again. */
  get reasonForEnd(): unknown {
    const closing = 'The app is closing, so a record that waited for its rate limit stays in Kafka.';
    return this.heartbeatError ?? new Error(closing);
  }

  keepAlive(onEnd: () => void): () => void {
    let isStopped = false;
    const onHeartbeatError = (error: unknown): void => {
      if (isStopped) return;
      this.heartbeatError = error;
      onEnd();
    };
    const timer = setInterval(() => this.heartbeat().catch(onHeartbeatError), HEARTBEAT_MS);
    const stopListening = onAbort(this.closed, onEnd);

    return () => {
      isStopped = true;
      clearInterval(timer);
      stopListening();
    };
  }

  acknowledge(): void {
    this.fate = 'acknowledged';
  }

  giveBack(): void {
    this.fate = 'given back';
  }
}
