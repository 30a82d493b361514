// One caller of one limit, as docs/choosing.md describes it. It shares no code with the library, and never works out a
// waiting time: it only says what would happen to a request at a given moment.
const EPSILON = 1e-7;
const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
const LONGEST_HOLD_MS = 30_000;

/** What a caller has used. `usedAt` changes nothing, and `add` is called only for a charge or a block. */
const COUNTERS = {
  bucket: () => ({
    level: 0,
    at: 0,
    rate: 0,
    usedAt(now, { rate }) {
      return Math.max(0, this.level - ((now - this.at) / 1000) * Math.max(this.rate, rate));
    },
    add(cost, now, numbers) {
      this.level = this.usedAt(now, numbers) + cost;
      this.at = now;
      this.rate = cost === 0 ? Math.max(this.rate, numbers.rate) : numbers.rate;
      if (this.level < EPSILON) this.rate = 0;
    },
    halve() {
      this.level /= 2;
      this.rate /= 2;
    },
  }),
  window: () => ({
    charges: [] as any[],
    lengthMs: Infinity,
    inWindow(now, { perMs }) {
      return this.charges.filter(({ at }) => at + Math.min(this.lengthMs, perMs) > now);
    },
    usedAt(now, numbers) {
      return this.inWindow(now, numbers).reduce((sum, { cost }) => sum + cost, 0);
    },
    add(cost, now, numbers) {
      this.charges = [...this.inWindow(now, numbers), { at: now, cost }];
      this.lengthMs = cost === 0 ? Math.min(this.lengthMs, numbers.perMs) : numbers.perMs;
    },
    halve() {
      for (const charge of this.charges) charge.cost /= 2;
    },
  }),
  quota: () => ({
    level: 0,
    minute: 0,
    usedAt(now) {
      return Math.floor(now / MINUTE_MS) === this.minute ? this.level : 0;
    },
    add(cost, now) {
      this.level = this.usedAt(now) + cost;
      this.minute = Math.floor(now / MINUTE_MS);
    },
    halve() {
      this.level /= 2;
    },
  }),
  concurrency: () => ({
    level: 0,
    usedAt() {
      return this.level;
    },
    add(cost) {
      this.level += cost;
    },
    halve() {
      this.level /= 2;
    },
  }),
};

export class CallerModel {
  /** In the order in which they apply: for everyone and then for the key, and the permanent one first. */
  overrides: any[] = [];
  /** In an outage, how many processes share the limit. */
  processes = 1;
  private counter;
  private blockedUntil = 0;
  private blocks = 0;

  /** @param declared The limit's options, with `perMs` and `blockSteps` in milliseconds. */
  constructor(
    private readonly kind: string,
    private readonly declared,
    private readonly plan,
  ) {
    this.reset();
  }

  reset() {
    this.counter = (COUNTERS[this.kind] ?? COUNTERS.bucket)();
    this.blockedUntil = 0;
    this.blocks = 0;
  }

  /** A permanent override replaces both of its target, and a temporary one only its like. */
  override(added) {
    const isReplaced = ({ isForKey, endsAt }) =>
      isForKey === added.isForKey && (added.endsAt === Infinity || endsAt < Infinity);
    this.overrides = [...this.overrides.filter((each) => !isReplaced(each)), added];
    this.overrides.sort((a, b) => a.isForKey - b.isForKey);
  }

  shareAmongTwo() {
    this.processes = 2;
    this.counter.halve();
  }

  numbersAt(now) {
    const inForce = this.overrides.filter(({ endsAt }) => endsAt > now);
    const layers = inForce.filter(({ isForKey }) => isForKey || this.plan?.capacity !== 0);
    let own = this.declared;
    for (const layer of [this.plan ?? {}, ...layers.map(({ numbers }) => numbers)]) {
      const saysSoft = 'soft' in layer;
      const isClosed = !saysSoft && ('capacity' in layer ? layer.capacity === 0 : own.isClosed);
      own = { ...own, ...layer, isClosed };
    }
    const isSoft = own.soft && !own.isClosed;
    const share = (this.declared.reserved ?? 0) / this.declared.capacity;
    const reserved = own.capacity === Infinity ? 0 : Math.max(0, Math.min(share * own.capacity, own.capacity - 1));
    const scale = isSoft ? 1 : inForce.reduce((product, { numbers }) => product * (numbers.scale ?? 1), 1);
    const scaled = times({ ...own, reserved }, scale);
    const endsAt = Math.min(...inForce.map((each) => each.endsAt));
    return { ...times(scaled, 1 / this.processes), own: { ...own, reserved }, scaled, isSoft, endsAt };
  }

  /** What would happen to this request at this moment. */
  ask({ cost, priority }, now) {
    const numbers = this.numbersAt(now);
    const used = this.counter.usedAt(now, numbers);
    const room = numbers.capacity - (priority > 0 || numbers.isSoft ? 0 : numbers.reserved);
    const isBlocked = this.blockedUntil > now;
    const immediate = Math.max(1, numbers.immediate / this.processes);
    const unheld = Math.min(immediate - Math.min(cost, 1), Math.max(0, numbers.capacity - cost));
    const delayMs = this.kind === 'leaky' ? (Math.max(0, used - unheld) / numbers.rate) * 1000 : 0;
    const fits = used < EPSILON || (used + cost < room + EPSILON && delayMs < LONGEST_HOLD_MS + EPSILON);
    const remaining = isBlocked ? 0 : Math.max(0, Math.floor(room - used + EPSILON));
    const state = { capacity: numbers.scaled.capacity, used: Math.max(0, Math.ceil(used - EPSILON)), remaining };

    if (numbers.capacity === Infinity) return { ...state, remaining: Infinity, delayMs: 0 };
    if (!numbers.isSoft && !this.canEverFit(cost, priority, numbers)) return { ...state, reason: 'too-costly' };
    if (isBlocked) return { ...state, reason: 'blocked' };
    if (!fits && !numbers.isSoft) return { ...state, reason: 'exhausted' };
    return { ...state, delayMs: Math.max(0, Math.ceil(delayMs - EPSILON)) };
  }

  /** Gives the tokens that it has counted. */
  charge(cost, now) {
    const numbers = this.numbersAt(now);
    const isCounted = numbers.capacity < Infinity || (this.kind === 'quota' && this.blockedUntil <= now);
    if (isCounted) this.counter.add(cost, now, numbers);
    return isCounted ? cost : 0;
  }

  giveBack(cost, now) {
    if (cost > 0) this.counter.add(-cost, now, this.numbersAt(now));
  }

  startBlock(now) {
    const steps = this.declared.blockSteps;
    if (!steps) return;
    const numbers = this.numbersAt(now);
    if (now >= this.blockedUntil + DAY_MS) this.blocks = 0;
    this.blockedUntil = Math.min(now + steps[Math.min(this.blocks++, steps.length - 1)], numbers.endsAt);
    this.counter.add(0, now, numbers);
  }

  private canEverFit(cost, priority, { own, scaled }) {
    const fitsIn = ({ capacity, reserved = 0 }) => cost < capacity - (priority > 0 ? 0 : reserved) + EPSILON;
    if (scaled.capacity === 0) return false;
    return fitsIn(scaled) || fitsIn(own) || (cost <= own.capacity && fitsIn(this.declared));
  }
}

function times(numbers, factor) {
  if (factor === 0) return { ...numbers, capacity: 0, reserved: 0 };
  const reserved = numbers.reserved * factor;
  const capacity = Math.max(numbers.capacity * factor, Math.min(reserved + 1, numbers.capacity));
  return { ...numbers, capacity, reserved, rate: numbers.rate * factor };
}
