import type { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import { toError } from './errors.js';
import { IDLE_REPORT_MS } from './lua/registry.js';
import { MAIN_HASH_TAG, type ReportedServer, type ReportType } from './registry.js';

/** Without traffic, a frozen server would go unnoticed, and `status` would say 'up'. */
const TICK_MS = 1000;
const TICKS_PER_REPORT = 3;
const TICKS_PER_IDLE_REPORT = IDLE_REPORT_MS / TICK_MS;
/** A tick sends no PING if something else was sent this recently. */
const RECENT_TRAFFIC_MS = TICK_MS / 10;
/** Processes often start together, so a new one reports early to learn of the others. */
const EARLY_REPORT_MS = 250;
/** Tokens for cloud databases last 15 minutes or more. */
export const AUTH_EVERY_MS = 4 * 60_000;

export interface HeartbeatOwner extends ReportedServer {
  /** A hash tag that this server serves, if it serves any. */
  hashTag(): string | undefined;
  /** A report in the background has failed. */
  onError(error: Error): void;
  /** The server behind this connection may have come back. Only the first report on a new one can deal with that. */
  reconnect(): void;
}

/**
 * Sends what a connection carries besides decisions: reports to the registry, pings, and new credentials.
 * While the process is idle, it reports less often and sends no pings: see activity.ts.
 */
export class Heartbeat {
  private timers: NodeJS.Timeout[] = [];
  private cancelAuth: (() => void) | undefined;
  private ticks = 0;
  /** The tick of the last idle report, until the process wakes. */
  private idleReportTick: number | undefined;
  private hasSentIdleScript = false;

  constructor(
    private readonly connection: Connection,
    private readonly context: RedisContext,
    private readonly owner: HeartbeatOwner,
  ) {}

  /** Resolves after the first report. */
  async start({ isFirstConnection }: { isFirstConnection: boolean }): Promise<void> {
    await this.report('first');
    this.context.activity.wakeListeners.add(this.onWake);

    this.timers = [setInterval(() => this.tick(isFirstConnection), TICK_MS)];
    if (isFirstConnection) this.timers.push(setTimeout(() => this.reportInBackground('usual'), EARLY_REPORT_MS));
    for (const timer of this.timers) timer.unref();
    if (this.context.settings.credentials) this.scheduleAuth();
  }

  stop(): void {
    for (const timer of this.timers) clearTimeout(timer);
    this.timers = [];
    this.cancelAuth?.();
    this.context.activity.wakeListeners.delete(this.onWake);
  }

  /** Tells the other processes that this one has ended. If that fails, they notice a little later. */
  async leave(): Promise<void> {
    this.stop();
    const hashTag = this.owner.hashTag();
    if (hashTag === undefined) return;
    const lastReport = this.context.registry.reportCall(hashTag, { stays: false });
    await this.connection.request(lastReport).catch(() => {});
  }

  private get isRunning(): boolean {
    return this.timers.length > 0;
  }

  private tick(isFirstConnection: boolean): void {
    const { activity } = this.context;
    this.ticks++;
    activity.update();
    if (activity.isIdle) this.tickWhileIdle();
    else this.tickInUse(isFirstConnection);
  }

  private tickInUse(isFirstConnection: boolean): void {
    const hasJustBooted = isFirstConnection && this.ticks < TICKS_PER_REPORT;
    const isReportDue = this.ticks % TICKS_PER_REPORT === 0 || hasJustBooted;
    const isQuiet = performance.now() - this.connection.lastSentAt > RECENT_TRAFFIC_MS;

    if (isReportDue) this.reportInBackground('usual');
    else if (isQuiet) this.connection.ping();
  }

  private tickWhileIdle(): void {
    const ticksSinceReport = this.ticks - (this.idleReportTick ?? -Infinity);
    if (ticksSinceReport < TICKS_PER_IDLE_REPORT) return;
    this.idleReportTick = this.ticks;
    this.reportInBackground('idle');
  }

  /** Only an idle report notices a return that we have slept through. The usual reports follow it. */
  private readonly onWake = (wasIdle: boolean): void => {
    this.idleReportTick = undefined;
    this.reportInBackground(wasIdle ? 'idle' : 'usual');
  };

  private reportInBackground(type: ReportType): void {
    this.report(type).catch((error: Error) => {
      if (this.isRunning) this.owner.onError(error);
    });
  }

  private async report(type: ReportType): Promise<void> {
    const { connection } = this;
    const { registry } = this.context;
    const hashTag = this.owner.hashTag();
    // A Cluster node without slots can hold no registry.
    if (hashTag === undefined) return connection.ping();

    if (type === 'idle') return this.reportAsIdle(hashTag);
    if (type === 'usual') {
      const reply = await connection.request(registry.reportCall(hashTag, { stays: true }));
      return this.readReply(hashTag, reply, type);
    }

    const record = await connection.request(registry.recordCall(hashTag));
    const reply = await connection.request(registry.startReporting(hashTag, record));
    this.readReply(hashTag, reply, type);
  }

  /**
   * Behind a proxy, Redis can restart between two idle reports, and our connection shows nothing of it. But then the
   * script is gone, unless another process has come first, and that process has recorded the return.
   */
  private async reportAsIdle(hashTag: string): Promise<void> {
    const { registry } = this.context;
    let wasScriptUnknown = false;
    const call = registry.idleReportCall(hashTag, () => {
      wasScriptUnknown = true;
    });
    const reply = await this.connection.request(call);
    const hasLostScript = wasScriptUnknown && this.hasSentIdleScript;
    this.hasSentIdleScript = true;

    const mayHaveReturned = hasLostScript || registry.showsNewReturn(hashTag, reply);
    if (!mayHaveReturned) this.readReply(hashTag, reply, 'idle');
    else if (this.isRunning) this.owner.reconnect();
  }

  private readReply(hashTag: string, reply: Buffer, type: ReportType): void {
    const { registry, activity } = this.context;
    const redisTime = registry.read(hashTag, reply, type, this.owner);
    this.context.noteRedisTime(redisTime);
    if (hashTag === MAIN_HASH_TAG) activity.noteReport();
  }

  private scheduleAuth(): void {
    this.cancelAuth = this.context.settings.clock.schedule(AUTH_EVERY_MS, () => void this.authenticate(), {
      background: true,
    });
  }

  /** After a failure the old credentials stay in force. When they expire, we reconnect and ask again. */
  private async authenticate(): Promise<void> {
    this.scheduleAuth();
    try {
      const credentials = await this.context.settings.credentials!();
      await this.connection.authenticate(credentials);
    } catch (error) {
      this.context.listener.onProblem(`The Redis credentials could not be renewed: ${toError(error).message}`);
    }
  }
}
