import type { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import { toError } from './errors.js';
import type { ReportedServer } from './registry.js';
import type { ScriptCall } from './script-call.js';

/** Without traffic, a frozen server would go unnoticed, and `status` would say 'up'. */
const TICK_MS = 1000;
const TICKS_PER_REPORT = 3;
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
}

/** Sends what a connection carries besides decisions: reports to the registry, pings, and new credentials. */
export class Heartbeat {
  private timers: NodeJS.Timeout[] = [];
  private cancelAuth: (() => void) | undefined;
  private ticks = 0;

  constructor(
    private readonly connection: Connection,
    private readonly context: RedisContext,
    private readonly owner: HeartbeatOwner,
  ) {}

  /** Resolves after the first report. */
  async start({ isFirstConnection }: { isFirstConnection: boolean }): Promise<void> {
    await this.report({ isNewConnection: true });

    this.timers = [setInterval(() => this.tick(isFirstConnection), TICK_MS)];
    if (isFirstConnection) this.timers.push(setTimeout(() => this.reportInBackground(), EARLY_REPORT_MS));
    for (const timer of this.timers) timer.unref();
    if (this.context.settings.credentials) this.scheduleAuth();
  }

  stop(): void {
    for (const timer of this.timers) clearTimeout(timer);
    this.timers = [];
    this.cancelAuth?.();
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
    this.ticks++;
    const hasJustBooted = isFirstConnection && this.ticks < TICKS_PER_REPORT;
    const isReportDue = this.ticks % TICKS_PER_REPORT === 0 || hasJustBooted;
    const isQuiet = performance.now() - this.connection.lastSentAt > RECENT_TRAFFIC_MS;

    if (isReportDue) this.reportInBackground();
    else if (isQuiet) this.connection.ping();
  }

  private reportInBackground(): void {
    this.report({ isNewConnection: false }).catch((error: Error) => {
      if (this.isRunning) this.owner.onError(error);
    });
  }

  private async report({ isNewConnection }: { isNewConnection: boolean }): Promise<void> {
    const { connection } = this;
    const { registry } = this.context;
    const hashTag = this.owner.hashTag();
    // A Cluster node without slots can hold no registry.
    if (hashTag === undefined) return connection.ping();

    let call: ScriptCall;
    if (isNewConnection) {
      const record = await connection.request(registry.recordCall(hashTag));
      call = registry.startReporting(hashTag, record);
    } else {
      call = registry.reportCall(hashTag, { stays: true });
    }

    const reply = await connection.request(call);
    const redisTime = registry.read(hashTag, reply, isNewConnection, this.owner);
    this.context.noteRedisTime(redisTime);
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
