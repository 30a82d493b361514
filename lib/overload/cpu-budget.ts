import type { LoopMeter } from './loop-meter.js';

/** So much work is started in one turn of the loop. The rest waits in our backlog, where it can be ordered and cut. */
const TURN_MS = 10;
/**
 * The same while we shed load. Each turn has a fixed cost, which takes about 5% of a full CPU with turns of 10 ms.
 * Longer turns than these would save little more, and high priority waits for the end of one.
 */
const OVERLOADED_TURN_MS = 40;
/** A turn may be this many blocks long. If they belong to a job, requests can then use most of the CPU. */
const BLOCKS_PER_TURN = 4;
/** But a turn is at most this much longer than one block, because a request of high priority waits for several turns. */
const MOST_BESIDE_BLOCK_MS = 200;
/** From this share of time in use, the CPU counts as full. */
const FULL_UTILIZATION = 0.8;
/**
 * We start work this much faster than the CPU seems able to do it. Work that follows I/O comes in bunches, and none
 * starts during a bunch, so less would leave the CPU idle. More would make the bunches of slow handlers so long that
 * high priority is late.
 */
const HEADROOM = 4.5;

/**
 * Says whether the CPU has room for another request in this turn of the loop.
 *
 * A handler may use the CPU only after some I/O, so it is not enough to watch the clock. While the CPU is full, or
 * requests wait for it, each request is also charged the average cost of one, from a credit that refills as time passes.
 *
 * A job in the background makes every turn long, however few requests we start. To hold them back would only give the
 * job more time. So a turn's budget grows with the blocks that the loop runs. We do not ask whose blocks they are:
 * work between two I/O calls looks the same in a job and in a handler, and this rule is right for both.
 */
export class CpuBudget {
  private turnMs = TURN_MS;
  private creditMs = TURN_MS;
  private startedInTurn = 0;
  private firstStartAt = 0;

  constructor(private readonly meter: LoopMeter) {}

  hasRoom(now: number): boolean {
    const hasTime = this.startedInTurn === 0 || now - this.firstStartAt < this.turnMs;
    return hasTime && this.creditMs > 0;
  }

  spend(now: number): void {
    if (this.startedInTurn === 0) this.firstStartAt = now;
    this.startedInTurn++;
    this.creditMs -= this.meter.costMs;
  }

  /**
   * Call it between two turns.
   * @param hasBacklog Whether requests wait for the CPU.
   * @param isShedding Whether an overload is under way.
   */
  renew(now: number, hasBacklog: boolean, isShedding: boolean): void {
    const { meter } = this;
    const elapsedMs = now - meter.turnBeganAt;
    meter.endTurn(now, this.startedInTurn);
    this.startedInTurn = 0;

    const blocksMs = Math.min(BLOCKS_PER_TURN * meter.blockMs, meter.blockMs + MOST_BESIDE_BLOCK_MS);
    const leastTurnMs = hasBacklog && isShedding ? OVERLOADED_TURN_MS : TURN_MS;
    this.turnMs = Math.max(leastTurnMs, blocksMs);

    // A backlog that started all at once would use the CPU all at once, after its I/O.
    const isPaced = hasBacklog || meter.utilization >= FULL_UTILIZATION;
    this.creditMs = isPaced ? Math.min(this.turnMs, this.creditMs + HEADROOM * elapsedMs) : this.turnMs;
  }
}
