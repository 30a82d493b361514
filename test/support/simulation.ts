import { RouteWatch } from '../../lib/overload/route-watch.js';
import { DEFAULT_MAX_WAIT_MS, Shedder } from '../../lib/overload/shedder.js';

/** An answer is good if it comes within this time. */
const IN_TIME_MS = 1000;
/** The CPU time that it takes to read a request, to send a 503, and to turn the loop once. */
const READ_MS = 0.05;
const REFUSE_MS = 0.07;
const TURN_MS = 0.005;

/** Requests a second over time, as `[until, perSecond]` for each phase. */
export type Load = [until: number, perSecond: number][];

/** One process with an event loop, on a manual clock. Handlers are `(done) => ...`, and call the methods here. */
export class SimulatedApp {
  time = 0;
  /** The starts and ends of overloads. */
  readonly events: any[] = [];
  readonly shedEvents: any[] = [];
  readonly requests: any[] = [];
  readonly routes: RouteWatch[] = [];
  mostWaiting = 0;
  /** How long a client waits in the backlog before it leaves. */
  patienceMs = Infinity;
  /** What runs before the shedder, like the guards before a callback for the priority. */
  guard = (next: () => void) => next();
  /** Clients have enough connections `'open'`, or open one when none is idle (`'reused'`), or a `'new'` one each time. */
  connections: 'open' | 'reused' | 'new' = 'open';
  /** The CPU time that a new connection takes, such as for TLS. */
  acceptMs = 0;
  shedder: Shedder;
  private accepted = 0;
  private idleConnections = 0;
  /** For each connection that waits in the kernel, what reads its request. */
  private readonly unaccepted: (() => void)[] = [];
  private idle = 0;
  /** Latest first. */
  private readonly timers: { at: number; callback: () => void }[] = [];
  private readonly immediates: (() => void)[] = [];
  private readonly microtasks: (() => void)[] = [];

  constructor(private seed: number) {
    this.configure({});
  }

  configure(settings): void {
    const loop = {
      now: () => this.time,
      idleMs: () => this.idle,
      connections: () => this.accepted,
      nextTurn: (callback) => void this.immediates.push(callback),
      after: (ms, callback) => this.wait(ms, callback),
    };
    const report = (event) => (event.type === 'shed' ? this.shedEvents : this.events).push({ ...event, at: this.time });
    this.shedder = new Shedder(loop, { maxWaitMs: DEFAULT_MAX_WAIT_MS, dryRun: false, ...settings }, report);
  }

  /** A counter through a hash, so that seeds which are close give unrelated runs. */
  random(): number {
    this.seed = (this.seed + 0x9e3779b9) | 0;
    let bits = Math.imul(this.seed ^ (this.seed >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return (((bits ^ (bits >>> 15)) >>> 0) + 0.5) / 2 ** 32;
  }

  between = (least, most) => least + (most - least) * this.random();
  around = (mean, spread = 0.25) => mean * this.between(1 - spread, 1 + spread);
  exponential = (mean) => -mean * Math.log(this.random());
  wait = (ms, callback) => this.at(this.time + ms, callback);

  compute(ms, then?): void {
    this.time += ms;
    then?.();
  }

  at(at, callback): void {
    let low = 0;
    let high = this.timers.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.timers[middle].at > at) low = middle + 1;
      else high = middle;
    }
    this.timers.splice(low, 0, { at, callback });
  }

  /** Takes the CPU in slices. Between them it yields with `setImmediate`, or sleeps for `restMs`. */
  job(from, until, sliceMs, restMs = 0): void {
    const slice = () => {
      if (this.time >= until) return;
      this.compute(sliceMs);
      if (restMs > 0) this.wait(restMs, slice);
      else this.immediates.push(slice);
    };
    this.at(from, slice);
  }

  /** `query` waits for one of `size` connections, first come first served, and uses it for `ms`. */
  pool(size) {
    const waiting: (() => void)[] = [];
    let free = size;
    const release = () => {
      if (waiting.length > 0) waiting.shift()!();
      else free++;
    };
    const query = (ms, done) => {
      const use = () =>
        this.wait(ms, () => {
          release();
          done();
        });
      if (free === 0) return void waiting.push(use);
      free--;
      use();
    };
    return { query, waiting };
  }

  /** Sends requests at random. Unless `priority` is given, a fifth have priority 1. */
  serve(name, load: Load, handler, priority?: number): void {
    const route = new RouteWatch(name);
    this.routes.push(route);
    for (let at = this.nextArrival(load, 0); at !== undefined; at = this.nextArrival(load, at)) {
      const request = { name, sentAt: at, priority: priority ?? Number(this.random() < 0.2) };
      this.timers.push({ at, callback: () => this.send(() => this.read(request, route, handler)) });
    }
    this.timers.sort((a, b) => b.at - a.at);
  }

  run(): this {
    while (this.timers.length + this.immediates.length + this.unaccepted.length > 0) {
      const hasWork = this.immediates.length + this.unaccepted.length > 0;
      const idleMs = hasWork ? 0 : Math.max(0, this.timers.at(-1)!.at - this.time);
      this.idle += idleMs;
      this.time += idleMs + TURN_MS;
      const ready = this.timers.splice(this.timers.findLastIndex(({ at }) => at > this.time) + 1).reverse();
      for (const { callback } of ready) this.call(callback);
      this.acceptOne();
      for (const callback of this.immediates.splice(0)) this.call(callback);
    }
    return this;
  }

  /** Of the requests that were sent in this time. */
  results({ from = 0, until = Infinity, name = undefined as string | undefined, inTimeMs = IN_TIME_MS } = {}) {
    const sent = this.requests.filter(
      (each) => each.sentAt >= from && each.sentAt < until && (name ?? each.name) === each.name,
    );
    const isGood = ({ sentAt, servedAt }) => servedAt - sentAt < inTimeMs;
    const isShed = ({ shedAt }) => shedAt !== undefined;
    const share = (requests, test) => requests.filter(test).length / Math.max(1, requests.length);
    const high = sent.filter(({ priority }) => priority > 0);
    return {
      shed: share(sent, isShed),
      good: share(sent, isGood),
      goodPerSecond: (1000 * sent.filter(isGood).length) / (until - from),
      highShed: share(high, isShed),
      highGood: share(high, isGood),
      lastShedAt: sent.reduce((last, { shedAt }) => Math.max(last, shedAt ?? 0), 0),
    };
  }

  private nextArrival(load: Load, previous: number): number | undefined {
    let from = previous;
    for (const [until, perSecond] of load) {
      if (from >= until) continue;
      const at = from + this.exponential(1000 / perSecond);
      if (at < until) return at;
      from = until;
    }
    return undefined;
  }

  private call(callback): void {
    callback();
    while (this.microtasks.length > 0) this.microtasks.shift()!();
  }

  private send(read): void {
    if (this.connections === 'open') return read();
    if (this.connections === 'new' || this.idleConnections === 0) return void this.unaccepted.push(read);
    this.idleConnections--;
    read();
  }

  /** Node accepts one connection in each turn, and reads from it in the next. */
  private acceptOne(): void {
    const read = this.unaccepted.shift();
    if (!read) return;
    this.accepted++;
    this.compute(this.acceptMs);
    this.wait(0, read);
  }

  /** A client that has given up has closed its connection. */
  private release({ sentAt }): void {
    if (this.time - sentAt < this.patienceMs) this.idleConnections++;
  }

  private read(request, route, handler): void {
    this.requests.push(request);
    this.compute(READ_MS);
    this.guard(() => this.enter(request, route, handler));
  }

  private enter(request, route, handler): void {
    const ticket = this.shedder.enter(route, request.priority);
    this.mostWaiting = Math.max(this.mostWaiting, this.shedder.waiting);
    const handle = () =>
      handler(() => {
        request.servedAt = this.time;
        this.release(request);
        this.shedder.end(ticket, true);
      });
    const refuse = () => {
      this.compute(REFUSE_MS);
      request.shedAt = this.time;
      this.release(request);
    };
    const onVerdict = (isAdmitted) => void this.microtasks.push(isAdmitted ? handle : refuse);
    if (ticket.state !== 'waiting') return onVerdict(ticket.state === 'running');
    ticket.onVerdict = onVerdict;
    if (this.patienceMs === Infinity) return;
    this.at(request.sentAt + this.patienceMs, () => {
      if (ticket.state === 'waiting') this.shedder.end(ticket, false);
    });
  }
}
