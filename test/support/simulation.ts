import { RouteWatch } from '../../lib/overload/route-watch.js';
import { Shedder } from '../../lib/overload/shedder.js';

const TIMEOUT_MS = 1000;
/** The CPU time that it takes to read a request, and to send a 503. */
const [READ_MS, REFUSE_MS] = [0.05, 0.07];

/** One process with an event loop, on a manual clock. Handlers are `(done, app) => ...`, and call the methods here. */
export class SimulatedApp {
  time = 0;
  readonly events: any[] = [];
  readonly requests: any[] = [];
  readonly routes: RouteWatch[] = [];
  readonly shedder: Shedder;
  mostWaiting = 0;
  private idle = 0;
  /** Latest first. */
  private readonly due: { at: number; callback: () => void }[] = [];
  private immediates: (() => void)[] = [];
  private readonly microtasks: (() => void)[] = [];

  constructor(
    private seed: number,
    dryRun = false,
  ) {
    const loop = {
      now: () => this.time,
      idleMs: () => this.idle,
      nextTurn: (callback) => void this.immediates.push(callback),
      after: (ms, callback) => this.wait(ms, callback),
    };
    this.shedder = new Shedder(loop, dryRun, (event) => this.events.push({ ...event, at: this.time }));
  }

  random(): number {
    this.seed = (Math.imul(this.seed, 1_664_525) + 1_013_904_223) | 0;
    return ((this.seed >>> 0) + 0.5) / 2 ** 32;
  }

  between = (least, most) => least + (most - least) * this.random();
  exponential = (mean) => -mean * Math.log(this.random());
  compute = (ms) => void (this.time += ms);
  wait = (ms, callback) => this.at(this.time + ms, callback);

  at(at, callback): void {
    let [low, high] = [0, this.due.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.due[middle].at > at) low = middle + 1;
      else high = middle;
    }
    this.due.splice(low, 0, { at, callback });
  }

  /** A handler that waits for one of `size` connections, and uses it for `ms()`. */
  pool(size, ms) {
    const waiting: (() => void)[] = [];
    const use = (done) =>
      this.wait(ms(), () => {
        if (waiting.length > 0) use(waiting.shift());
        else size++;
        done();
      });
    return (done) => void (size > 0 ? (size--, use(done)) : waiting.push(done));
  }

  /** Sends requests at random, `perSecond(time)` on average. Unless `priority` is given, a fifth have priority 1. */
  serve(name, perSecond, handler, priority?: number): void {
    const route = new RouteWatch(name);
    this.routes.push(route);
    const arrive = (sentAt) =>
      this.at(sentAt, () => {
        this.receive({ name, sentAt, priority: priority ?? Number(this.random() < 0.2) }, route, handler);
      });
    for (let at = 0; at < 60_000 && perSecond(at) !== undefined;) {
      const rate = perSecond(at);
      at += rate > 0 ? this.exponential(1000 / rate) : 10;
      if (rate > 0) arrive(at);
    }
  }

  run(): this {
    while (this.due.length + this.immediates.length > 0) {
      const idleMs = this.immediates.length > 0 ? 0 : Math.max(0, this.due.at(-1)!.at - this.time);
      this.idle += idleMs;
      this.time += idleMs + 0.005;
      const ready = this.due.splice(this.due.findLastIndex(({ at }) => at > this.time) + 1).reverse();
      for (const { callback } of ready) this.call(callback);
      for (const callback of this.immediates.splice(0)) this.call(callback);
    }
    return this;
  }

  /** Of the requests that were sent in this time. */
  results(from = 0, until = Infinity, name?: string) {
    const sent = this.requests.filter(
      (each) => each.sentAt >= from && each.sentAt < until && (name ?? each.name) === each.name,
    );
    const isGood = ({ sentAt, servedAt }) => servedAt - sentAt < TIMEOUT_MS;
    const high = sent.filter(({ priority }) => priority > 0);
    return {
      shed: sent.filter(({ shedAt }) => shedAt).length,
      goodPerSecond: (1000 * sent.filter(isGood).length) / (until - from),
      highServed: high.filter(isGood).length / high.length,
      slowestMs: sent.reduce((most, { sentAt, servedAt, shedAt }) => Math.max(most, (servedAt ?? shedAt) - sentAt), 0),
    };
  }

  private call(callback): void {
    callback();
    while (this.microtasks.length > 0) this.microtasks.shift()!();
  }

  private receive(request, route, handler): void {
    this.requests.push(request);
    this.compute(READ_MS);
    const ticket = this.shedder.enter(route, request.priority);
    this.mostWaiting = Math.max(this.mostWaiting, this.shedder.waiting);
    const handle = () => handler(() => ((request.servedAt = this.time), this.shedder.end(ticket, true)));
    const refuse = () => (this.compute(REFUSE_MS), (request.shedAt = this.time));
    if (ticket.state === 'waiting')
      ticket.onVerdict = (isAdmitted) => void this.microtasks.push(isAdmitted ? handle : refuse);
    else this.microtasks.push(ticket.state === 'running' ? handle : refuse);
  }
}
