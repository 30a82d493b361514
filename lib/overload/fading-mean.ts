/** A mean in which older values count for less and less. */
export class FadingMean {
  private sum = 0;
  private weight = 0;
  private addedAt = -Infinity;

  /** @param memoryMs A value of this age counts for about a third of a new one. */
  constructor(private readonly memoryMs: number) {}

  /** The mean is 0 until a value is added. */
  get value(): number {
    return this.weight > 0 ? this.sum / this.weight : 0;
  }

  add(value: number, now: number, weight = 1): void {
    const kept = Math.exp((this.addedAt - now) / this.memoryMs);
    this.sum = kept * this.sum + weight * value;
    this.weight = kept * this.weight + weight;
    this.addedAt = now;
  }
}
