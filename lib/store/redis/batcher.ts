import type { Charge } from '../../bucket/charge.js';
import { type Clock, systemClock } from '../../bucket/clock.js';
import { groupBy } from '../group-by.js';
import { type Done, Unreachable } from '../store.js';
import { Batch } from './batch.js';
import type { Connection } from './connection.js';

/** Redis serves nobody else during a script; this many charges take it a fraction of a millisecond. */
const BATCH_CHARGES = 64;
/** Writing more at once fills TCP's window, and the stall that follows looks like an outage. */
const CHARGES_IN_FLIGHT = 8 * BATCH_CHARGES;

/** Charges on one Cluster slot share a call. In a migration they go `alone`, or alone after `ASKING`. */
export type Lane = number | 'alone' | 'asking';

interface Job {
  readonly charges: readonly Charge[];
  readonly lane: Lane;
  readonly manualTime: number | undefined;
  readonly done: Done;
}

/** Packs the charges bound for one server into script calls, in arrival order. */
export class Batcher {
  private connection: Connection | undefined;
  private queue: Job[] = [];
  private head = 0;
  private queued = 0;
  private inFlight = 0;
  private flushScheduled = false;
  private onIdle: (() => void) | undefined;

  constructor(
    private readonly prefix: string,
    private readonly clock: Clock,
  ) {}

  get backlog(): number {
    return this.queued;
  }

  add(charges: readonly Charge[], lane: Lane, done: Done): void {
    this.queue.push({ charges, lane, manualTime: this.clock === systemClock ? undefined : this.clock.now(), done });
    this.queued += charges.length;
    // A lone caller goes at once. Others wait for a full batch or the end of this turn of the loop.
    if (this.inFlight === 0 || this.queued >= BATCH_CHARGES) this.flush();
    else this.flushSoon();
  }

  /** With no connection, charges wait. */
  sendThrough(connection: Connection | undefined): void {
    this.connection = connection;
    this.flush();
  }

  failUnsent(error: Unreachable): void {
    const unsent = this.queue.splice(0).slice(this.head);
    this.head = this.queued = 0;
    for (const job of unsent) job.done(error);
    if (this.inFlight === 0) this.onIdle?.();
  }

  async drained(): Promise<void> {
    if (this.queued + this.inFlight > 0) await new Promise<void>((resolve) => (this.onIdle = resolve));
  }

  private flushSoon(): void {
    if (this.flushScheduled) return;
    this.flushScheduled = true;
    setImmediate(() => {
      this.flushScheduled = false;
      this.flush();
    });
  }

  private flush(atLeast: number = 1): void {
    while (this.connection && this.queued >= atLeast && this.inFlight < CHARGES_IN_FLIGHT) {
      const { connection } = this;
      const jobs = this.dequeue();
      const [{ lane }] = jobs;
      if (typeof lane === 'number' && jobs.every((job) => job.lane === lane)) {
        this.send(connection, jobs);
      } else {
        const calls = groupBy(jobs, (job) => (typeof job.lane === 'number' ? job.lane : job));
        connection.inOneWrite(() => calls.forEach((call) => this.send(connection, call)));
      }
    }
  }

  private dequeue(): Job[] {
    const { queue, head } = this;
    let end = head + 1;
    let size = queue[head].charges.length;
    for (; end < queue.length && queue[end].manualTime === queue[head].manualTime; end++) {
      if (size + queue[end].charges.length > BATCH_CHARGES) break;
      size += queue[end].charges.length;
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

  private send(connection: Connection, jobs: Job[]): void {
    const batch = new Batch(
      jobs.map((job) => job.charges),
      this.prefix,
      jobs[0].manualTime,
    );
    this.inFlight += batch.size;
    const sentAt = this.clock.now();
    connection.evaluate(batch, 'evalsha', jobs[0].lane === 'asking', (reply) => {
      this.landed(batch);
      if (reply instanceof Error) {
        // After an error reply there is no doubt: the script can fail only before its first write.
        const error = reply instanceof Unreachable ? reply : new Unreachable(reply.message);
        for (const job of jobs) job.done(error);
      } else {
        batch.decode(reply, sentAt, this.clock.now()).forEach((outcomes, i) => jobs[i].done(outcomes));
      }
    });
  }

  private landed(batch: Batch): void {
    this.inFlight -= batch.size;
    this.flush(this.inFlight === 0 ? 1 : BATCH_CHARGES);
    if (this.queued > 0) this.flushSoon();
    else if (this.inFlight === 0) this.onIdle?.();
  }
}
