import { systemClock } from '../../core/clock.js';
import { groupBy } from '../../core/group-by.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { OnFailure } from '../remote-store.js';
import { type LateReply, Unreachable } from '../store.js';
import { Batch } from './batch.js';
import type { BatchReply } from './batch-reply.js';
import type { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import { wasRejected } from './errors.js';
import { type Job, JobQueue } from './job-queue.js';
import { Watchdog } from './watchdog.js';

/** Redis serves nobody else during a script. This many operations take it a fraction of a millisecond. */
export const BATCH_SIZE = 96;
/** To write many more operations at once fills TCP's window, and the stall that follows looks like an outage. */
const MAX_IN_FLIGHT = 1024;
/** That bound grows while the oldest call is on its way, so that a long round trip does not cap throughput. */
const MORE_IN_FLIGHT_PER_MS = 200;
/** Each reply multiplies `recentLoad` by this. */
const LOAD_FADE = 0.95;

/** The group of a list that a Cluster has redirected with ASK. Such a list goes alone, after the command ASKING. */
export const ASKING = Symbol('asking');

/** A batch that is on its way. */
interface SentBatch {
  readonly jobs: readonly Job[];
  readonly batch: Batch;
  readonly connection: Connection;
  readonly sentAt: number;
  /** Set once we have stopped waiting. It then gets the reply in place of the jobs. */
  onLateReply?: (reply: BatchReply | Error) => void;
}

export interface BatcherListener {
  /** A batch has failed, and its jobs have been told. */
  onError(error: Error): void;
  /** A job has waited longer than the timeout. */
  onOverdue(): void;
}

/** Packs the lists for one server into batches, in the order of their arrival, and hands out the replies. */
export class Batcher {
  private connection: Connection | undefined;
  private readonly queue = new JobQueue();
  /** Oldest first. */
  private readonly sent: SentBatch[] = [];
  /** How many operations those batches have in all. */
  private inFlight = 0;
  /** The highest backlog of late, up to two batches. It fades with each reply. */
  private recentLoad = 1;
  private readonly watchdog: Watchdog;
  /** When we will next look at the queue by ourselves. */
  private nextFlush: 'next tick' | 'end of turn' | undefined;
  private onIdle: (() => void) | undefined;

  constructor(
    private readonly context: RedisContext,
    private readonly listener: BatcherListener,
  ) {
    this.watchdog = new Watchdog(context.settings.timeoutMs, {
      keepsProcessAlive: true,
      waitingSince: () => this.oldestJob?.addedAt,
      onTick: () => this.flush(),
      onOverdue: () => listener.onOverdue(),
    });
  }

  /** How many operations have not been answered yet. */
  get backlog(): number {
    return this.queue.operationCount + this.inFlight;
  }

  add(operations: readonly Operation[], group: unknown, onFailure: OnFailure): Promise<Outcome[]> {
    const { clock } = this.context.settings;
    const manualTime = clock === systemClock ? undefined : clock.now();
    const answer = new Promise<Outcome[]>((resolve) =>
      this.queue.push({ operations, group, manualTime, addedAt: this.watchdog.time, resolve, onFailure }),
    );
    this.watchdog.start();
    this.recentLoad = Math.max(this.recentLoad, Math.min(this.backlog, 2 * BATCH_SIZE));

    const isBatchFull = this.queue.operationCount >= this.fullSize;
    if (isBatchFull && this.inFlight < MAX_IN_FLIGHT) this.flush();
    else this.flushSoon();
    return answer;
  }

  /** With no connection, the lists wait. */
  sendThrough(connection: Connection | undefined): void {
    this.connection = connection;
    this.flush();
  }

  /** Fails every list that is waiting or on its way. */
  abandon(failure: Unreachable): void {
    const sent = this.sent.splice(0);
    const unsent = this.queue.takeAll();
    this.inFlight = 0;

    for (const each of sent) abandonSent(each, failure);
    for (const job of unsent) fail(job, failure);
    this.onIdle?.();
  }

  /** Resolves once every list has been answered or has failed. */
  async drained(): Promise<void> {
    if (this.backlog === 0) return;
    await new Promise<void>((resolve) => {
      this.onIdle = resolve;
    });
  }

  /** Sends batches as long as the connection can take them, and at least `minOperations` are waiting. */
  flush(minOperations: number = 1): void {
    const { queue } = this;
    if (queue.operationCount < minOperations) return;
    const now = performance.now();
    while (queue.operationCount >= minOperations && this.hasRoom(now) && this.connection?.checkUsable(now)) {
      this.sendByGroup(this.connection, queue.takeBatch(BATCH_SIZE), now);
    }
  }

  /**
   * A batch goes as soon as it has this many operations, and otherwise at the end of this turn of the event loop.
   *
   * For calls that are made in one tick, the size is half of the recent load, so that Redis works on one half while we
   * work on the other. That also lets a lone caller go at once. Calls from separate requests take long to gather, and
   * to split them costs more than it saves.
   */
  private get fullSize(): number {
    const isGatheringRequests = this.nextFlush === 'end of turn';
    return isGatheringRequests ? BATCH_SIZE : Math.ceil(this.recentLoad / 2);
  }

  private get oldestJob(): Job | undefined {
    return this.sent[0]?.jobs[0] ?? this.queue.oldest;
  }

  private hasRoom(now: number): boolean {
    if (this.inFlight < MAX_IN_FLIGHT) return true;
    const waitedMs = now - this.sent[0].sentAt;
    return this.inFlight < MAX_IN_FLIGHT + waitedMs * MORE_IN_FLIGHT_PER_MS;
  }

  /** Flushes at the end of this turn. We first wait for the next tick, because by then the batch has often gone. */
  private flushSoon(): void {
    if (this.nextFlush) return;
    this.nextFlush = 'next tick';
    process.nextTick(this.onNextTick);
  }

  private readonly onNextTick = (): void => {
    if (this.queue.operationCount === 0) {
      this.nextFlush = undefined;
      return;
    }
    this.nextFlush = 'end of turn';
    setImmediate(this.onEndOfTurn);
  };

  private readonly onEndOfTurn = (): void => {
    this.nextFlush = undefined;
    this.flush();
  };

  private sendByGroup(connection: Connection, jobs: Job[], now: number): void {
    const { group } = jobs[0];
    const isOneGroup = group !== ASKING && jobs.every((job) => job.group === group);
    if (isOneGroup) return this.send(connection, jobs, now);

    const groups = groupBy(jobs, (job) => (job.group === ASKING ? job : job.group));
    connection.inOneWrite(() => groups.forEach((jobsOfGroup) => this.send(connection, jobsOfGroup, now)));
  }

  private send(connection: Connection, jobs: Job[], now: number): void {
    const { manualTime, group } = jobs[0];
    const lists = jobs.map((job) => job.operations);
    const isManualTime = manualTime !== undefined;
    const redisTime = manualTime ?? now + this.context.clockOffset;
    const batch = new Batch(lists, redisTime, isManualTime);

    const sent: SentBatch = { jobs, batch, connection, sentAt: now };
    this.sent.push(sent);
    this.inFlight += batch.size;

    const onReply = (bytes: Buffer | Error): void => {
      const reply = bytes instanceof Error ? bytes : this.context.readReply(batch, bytes, manualTime ?? now);
      if (sent.onLateReply) sent.onLateReply(reply);
      else this.receive(sent, reply);
    };
    const needsAsking = group === ASKING;
    connection.call(batch, onReply, needsAsking);
  }

  private receive(sent: SentBatch, reply: BatchReply | Error): void {
    // Replies come in order, unless a batch had to be sent again after NOSCRIPT.
    if (this.sent[0] === sent) this.sent.shift();
    else this.sent.splice(this.sent.indexOf(sent), 1);
    this.inFlight -= sent.batch.size;
    this.watchdog.answered += sent.batch.size;
    this.recentLoad = Math.max(1, this.recentLoad * LOAD_FADE);

    if (reply instanceof Error) {
      this.failJobs(sent.jobs, reply);
    } else {
      this.context.listener.onRoundTrip(performance.now() - sent.sentAt);
      // Redis gets its next batch first, so that it works while our callers do.
      const isRedisIdle = this.inFlight === 0;
      this.flush(isRedisIdle ? 1 : this.fullSize);
      this.answerJobs(sent.jobs, reply);
    }

    if (this.queue.operationCount > 0) this.flushSoon();
    else if (this.inFlight === 0) this.onIdle?.();
  }

  private answerJobs(jobs: readonly Job[], reply: BatchReply): void {
    // The offset was measured on this very reply, so this is when the reply came, on the process's clock.
    const receivedAt = reply.now - this.context.clockOffset;
    for (let i = 0; i < jobs.length; i++) {
      const outcomes = reply.outcomes[i];
      this.context.listener.onAnswer(outcomes, receivedAt);
      jobs[i].resolve(outcomes);
    }
  }

  private failJobs(jobs: readonly Job[], error: Error): void {
    const lateReply = wasRejected(error) ? undefined : Promise.resolve<LateReply>('unknown');
    const failure = new Unreachable(error.message, lateReply);
    for (const job of jobs) fail(job, failure);
    this.listener.onError(error);
  }
}

function fail({ resolve, onFailure }: Job, failure: Unreachable): void {
  resolve(onFailure(failure));
}

/** Fails the jobs of a batch that Redis may still apply. Each failure has a promise of what became of its job. */
function abandonSent(sent: SentBatch, failure: Unreachable): void {
  const answered = new Promise<BatchReply | Error>((resolve) => {
    sent.onLateReply = resolve;
  });
  // Unanswered charges must become debts before the next connection is up, or Redis would decide without them.
  const answeredOrEnded = Promise.race([answered, sent.connection.ended]);

  for (const [index, job] of sent.jobs.entries()) {
    const lateReply = answeredOrEnded.then((reply) => lateReplyOf(reply, index));
    fail(job, new Unreachable(failure.message, lateReply));
  }
}

function lateReplyOf(reply: BatchReply | Error, jobIndex: number): LateReply {
  if (!(reply instanceof Error)) return reply.outcomes[jobIndex];
  return wasRejected(reply) ? 'rejected' : 'unknown';
}
