const max = (a: bigint, b: bigint) => (a > b ? a : b);
const ceilDiv = (a: bigint, b: bigint) => Number((max(a, 0n) + b - 1n) / b);

/** The documented bucket in exact fractions: `level` is the numerator over `perMs`. */
export class ExactBucket {
  private level = 0n;
  private blockedMs = 0;

  constructor(private readonly terms) {}

  private scaled = (tokens) => BigInt(tokens) * BigInt(this.terms.perMs);

  advance(ms) {
    this.level = max(0n, this.level - BigInt(ms) * BigInt(this.terms.rate));
    this.blockedMs = Math.max(0, this.blockedMs - ms);
  }

  adjust(amount) {
    this.level = max(0n, this.level + this.scaled(amount));
  }

  fits(cost) {
    return cost <= this.terms.capacity && this.blockedMs === 0 && this.excess(cost) <= 0n;
  }

  /** `othersFit` says whether the rest of the list allows the charge. */
  consume(cost, othersFit = true) {
    const { capacity, blockMs } = this.terms;
    const rate = BigInt(this.terms.rate);
    const allowed = this.fits(cost);
    const reason = allowed ? undefined : cost > capacity ? 'too-costly' : this.blockedMs ? 'blocked' : 'exhausted';
    if (reason === 'exhausted') this.blockedMs = blockMs;
    const wait = Math.max(this.blockedMs, ceilDiv(this.excess(cost), rate));
    const delayMs = allowed && othersFit ? ceilDiv(this.hold(cost), rate) : 0;
    if (allowed && othersFit) this.level += this.scaled(cost);
    return {
      allowed,
      reason,
      delayMs,
      retryAfterMs: allowed ? 0 : cost > capacity ? Infinity : wait,
      remaining: this.blockedMs ? 0 : Number(max(0n, this.scaled(capacity) - this.level) / this.scaled(1)),
      resetAfterMs: Math.max(this.blockedMs, ceilDiv(this.level, rate)),
    };
  }

  private hold(cost) {
    return this.terms.leaky ? this.level + this.scaled(Math.min(cost, 1) - this.terms.immediate) : 0n;
  }

  private excess(cost) {
    const overCapacity = this.level + this.scaled(cost - this.terms.capacity);
    return max(overCapacity, this.hold(cost) - BigInt(this.terms.maxWaitMs) * BigInt(this.terms.rate));
  }
}
