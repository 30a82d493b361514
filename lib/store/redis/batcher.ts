import { systemClock } from '../../core/clock.js';
import { groupBy } from '../../core/group-by.js';
import type { Operation, Outcome } from '../../core/operation.js';
import type { OnFailure } from '../remote-store.js';
import { type LateReply, Unreachable } from '../store.js';
import { Batch } from './batch.js';
import type { BatchReply } from './batch-reply.js';
import type { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import { Deadline } from './deadline.js';
import { wasRejected } from './errors.js';

/** Redis serves nobody else during a script. This many operations take it a fraction of a millisecond. */
export const BATCH_SIZE = 96;
/** Writing much more at once fills TCP's window, and the stall that follows looks like an outage. */
const WINDOW = 1024;
/** The window grows while the oldest call is on its way, so that a long round trip does not cap throughput. */
const WINDOW_PER_MS = 200;
const PEAK_FADE = 0.95;

/** Lists with the same group share a script call. Those of the group `ASKING` go alone, after that command. */
export const ASKING = Symbol('asking');

interface Job {
  readonly operations: readonly Operation[];
  readonly group: unknown;
  readonly manualTime: number | undefined;
  readonly askedAt: number;
  readonly resolve: (outcomes: Outcome[] | Promise<Outcome[]>) => void;
  readonly onFailure: OnFailure;
}

interface Call {
  readonly jobs: readonly Job[];
  readonly batch: Batch;
  readonly connection: Connection;
  readonly sentAt: number;
  /** Set once we have stopped waiting. It gets the reply in place of the jobs. */
  onLateReply?: (reply: BatchReply | Error) => void;
}

export interface BatcherListener {
  onError(error: Error): void;
  onOverdue(): void;
}

/** Packs the lists for one server into script calls, in the order of their arrival. */
export class Batcher {
  private connection: Connection | undefined;
  private queue: Job[] = [];
  private head = 0;
  private queued = 0;
  /** Oldest first. */
  private readonly calls: Call[] = [];
  private inFlight = 0;
  /** The highest backlog of late. It fades with each reply. */
  private peak = 1;
  private readonly deadline: Deadline;
  /** When we will next look at the queue by ourselves. */
  private scheduled: 'tick' | 'turn' | undefined;
  private onIdle: (() => void) | undefined;

  constructor(
    private readonly context: RedisContext,
    private readonly listener: BatcherListener,
  ) {
    this.deadline = new Deadline(context.settings.timeoutMs, {
      isAwaited: true,
      oldest: () => (this.calls[0]?.jobs[0] ?? this.queue[this.head])?.askedAt,
      onTick: () => this.flush(),
      onOverdue: () => listener.onOverdue(),
    });
  }

  get backlog(): number {
    return this.queued + this.inFlight;
  }

  /**
   * A batch goes when it has this many operations, or at the end of this turn of the loop. For calls made in one tick,
   * it is half of the recent load, so that Redis works on one half while we work on the other. So a lone caller goes
   * at once. Calls that come from separate requests take long to gather, and splitting them costs more than it saves.
   */
  private get fullSize(): number {
    return this.scheduled === 'turn' ? BATCH_SIZE : Math.ceil(this.peak / 2);
  }

  add(operations: readonly Operation[], group: unknown, onFailure: OnFailure): Promise<Outcome[]> {
    const { clock } = this.context.settings;
    const manualTime = clock === systemClock ? undefined : clock.now();
    const answer = new Promise<Outcome[]>((resolve) =>
      this.queue.push({ operations, group, manualTime, askedAt: this.deadline.time, resolve, onFailure }),
    );
    this.queued += operations.length;
    this.deadline.start();
    this.peak = Math.max(this.peak, Math.min(this.backlog, 2 * BATCH_SIZE));
    if (this.queued >= this.fullSize && this.inFlight < WINDOW) this.flush();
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
    const [sent, unsent] = [this.calls.splice(0), this.queue.splice(0).slice(this.head)];
    this.head = this.queued = this.inFlight = 0;
    for (const call of sent) {
      const answer = new Promise<BatchReply | Error>((resolve) => (call.onLateReply = resolve));
      // Unanswered charges must become debts before the next connection is up, or Redis would decide without them.
      const reply = Promise.race([answer, call.connection.ended]);
      call.jobs.forEach((job, i) =>
        fail(
          job,
          new Unreachable(
            failure.message,
            reply.then((late) => lateReply(late, i)),
          ),
        ),
      );
    }
    for (const job of unsent) fail(job, failure);
    this.onIdle?.();
  }

  async drained(): Promise<void> {
    if (this.backlog > 0) await new Promise<void>((resolve) => (this.onIdle = resolve));
  }

  flush(atLeast: number = 1): void {
    if (this.queued < atLeast) return;
    const now = performance.now();
    while (this.queued >= atLeast && this.hasRoom(now) && this.connection?.isUsable(now)) {
      const { connection } = this;
      const jobs = this.dequeue();
      const [{ group }] = jobs;
      if (group !== ASKING && jobs.every((job) => job.group === group)) {
        this.send(connection, jobs, now);
      } else {
        const calls = groupBy(jobs, (job) => (job.group === ASKING ? job : job.group));
        connection.inOneWrite(() => calls.forEach((call) => this.send(connection, call, now)));
      }
    }
  }

  private hasRoom(now: number): boolean {
    return this.inFlight < WINDOW || this.inFlight < WINDOW + (now - this.calls[0].sentAt) * WINDOW_PER_MS;
  }

  /** At the end of this turn of the loop. Often the batch fills before the next tick, which saves an immediate. */
  private flushSoon(): void {
    if (this.scheduled) return;
    this.scheduled = 'tick';
    process.nextTick(this.onNextTick);
  }

  private readonly onNextTick = (): void => {
    this.scheduled = this.queued > 0 ? 'turn' : undefined;
    if (this.scheduled) setImmediate(this.onEndOfTurn);
  };

  private readonly onEndOfTurn = (): void => {
    this.scheduled = undefined;
    this.flush();
  };

  private dequeue(): Job[] {
    const { queue, head } = this;
    let end = head + 1;
    let size = queue[head].operations.length;
    for (; end < queue.length && queue[end].manualTime === queue[head].manualTime; end++) {
      if (size + queue[end].operations.length > BATCH_SIZE) break;
      size += queue[end].operations.length;
    }
    this.queued -= size;
    this.head = end;
    // Shifting a long array on every batch would take quadratic time.
    if (end * 2 >= queue.length) {
      this.queue = queue.slice(end);
      this.head = 0;
    }
    return queue.slice(head, end);
  }

  private send(connection: Connection, jobs: Job[], now: number): void {
    const [{ manualTime, group }] = jobs;
    const lists = jobs.map((job) => job.operations);
    const batch = new Batch(lists, manualTime ?? now + this.context.clockOffset, manualTime !== undefined);
    const call: Call = { jobs, batch, connection, sentAt: now };
    this.calls.push(call);
    this.inFlight += batch.size;
    connection.call(batch, group === ASKING, (reply) => {
      const decoded = reply instanceof Error ? reply : this.context.decode(batch, reply, manualTime ?? now);
      if (call.onLateReply) call.onLateReply(decoded);
      else this.receive(call, decoded);
    });
  }

  private receive(call: Call, reply: BatchReply | Error): void {
    if (this.calls[0] === call) this.calls.shift();
    else this.calls.splice(this.calls.indexOf(call), 1);
    this.peak = Math.max(1, this.peak * PEAK_FADE);
    this.inFlight -= call.batch.size;
    this.deadline.answered += call.batch.size;
    if (reply instanceof Error) {
      const failure = new Unreachable(reply.message, wasRejected(reply) ? undefined : Promise.resolve('unknown'));
      for (const job of call.jobs) fail(job, failure);
      this.listener.onError(reply);
    } else {
      this.flush(this.inFlight === 0 ? 1 : this.fullSize);
      // The offset is from this very reply, so this is when it came.
      const now = reply.now - this.context.clockOffset;
      reply.outcomes.forEach((outcomes, i) => {
        this.context.listener.onAnswer(outcomes, now);
        call.jobs[i].resolve(outcomes);
      });
    }
    if (this.queued > 0) this.flushSoon();
    else if (this.inFlight === 0) this.onIdle?.();
  }
}

function fail({ resolve, onFailure }: Job, failure: Unreachable): void {
  resolve(onFailure(failure));
}

function lateReply(reply: BatchReply | Error, index: number): LateReply {
  if (!(reply instanceof Error)) return reply.outcomes[index];
  return wasRejected(reply) ? 'rejected' : 'unknown';
}
