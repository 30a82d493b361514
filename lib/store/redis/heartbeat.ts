import type { Connection } from './connection.js';
import type { RedisContext } from './context.js';
import { toError } from './errors.js';
import type { ReportedServer } from './registry.js';

/** Without traffic, a frozen server would go unnoticed, and `status` would say 'up'. */
const TICK_MS = 1000;
const TICKS_PER_REPORT = 3;
/** Processes often start together, so a new one reports early to learn of the others. */
const EARLY_REPORT_MS = 250;
/** Tokens for cloud databases last 15 minutes or more. */
export const AUTH_EVERY_MS = 4 * 60_000;

export interface HeartbeatOwner extends ReportedServer {
  /** A hash tag that this server serves, if it serves any. */
  tag(): string | undefined;
  onError(error: Error): void;
}

/** What we send on a connection besides decisions: reports to the registry, pings, and new credentials. */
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
  async start(isFirstConnection: boolean): Promise<void> {
    await this.report(true);
    this.timers = [setInterval(() => this.tick(isFirstConnection), TICK_MS)];
    if (isFirstConnection) this.timers.push(setTimeout(() => this.reportInBackground(), EARLY_REPORT_MS));
    for (const timer of this.timers) timer.unref();
    if (this.context.settings.credentials) this.scheduleAuth();
  }

  stop(): void {
    for (const timer of this.timers.splice(0)) clearTimeout(timer);
    this.cancelAuth?.();
  }

  /** Tells the other processes that this one has ended. If that fails, they notice a little later. */
  async leave(): Promise<void> {
    this.stop();
    const tag = this.owner.tag();
    if (tag !== undefined) await this.connection.request(this.context.registry.report(tag, false)).catch(() => {});
  }

  private tick(isNewProcess: boolean): void {
    this.ticks++;
    if (this.ticks % TICKS_PER_REPORT === 0 || (isNewProcess && this.ticks < TICKS_PER_REPORT))
      this.reportInBackground();
    else if (performance.now() - this.connection.lastSentAt > TICK_MS / 10) this.connection.ping();
  }

  private reportInBackground(): void {
    this.report(false).catch((error: Error) => this.timers.length > 0 && this.owner.onError(error));
  }

  private async report(isNewConnection: boolean): Promise<void> {
    const tag = this.owner.tag();
    if (tag === undefined) return this.connection.ping();
    const { registry } = this.context;
    const record = isNewConnection && (await this.connection.request(registry.askForRecord(tag)));
    const reply = await this.connection.request(record ? registry.greeting(tag, record) : registry.report(tag, true));
    this.context.noteRedisTime(registry.read(tag, reply, isNewConnection, this.owner));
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
      await this.connection.authenticate(await this.context.settings.credentials!());
    } catch (error) {
      this.context.listener.onProblem(`The Redis credentials could not be renewed: ${toError(error).message}`);
    }
  }
}
