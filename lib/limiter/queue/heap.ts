/** A binary heap. An item knows its own place, so that it can be removed or moved without a search. */
export class Heap<T extends { heapIndex: number }> {
  private readonly items: T[] = [];

  /** @param compare As for `sort`: below 0 if `first` comes before `second`. */
  constructor(private readonly compare: (first: T, second: T) => number) {}

  get first(): T | undefined {
    return this.items[0];
  }

  get size(): number {
    return this.items.length;
  }

  add(item: T): void {
    this.put(item, this.items.length);
    this.moveUp(item);
  }

  remove(item: T): void {
    const last = this.items.pop()!;
    if (last === item) return;
    this.put(last, item.heapIndex);
    this.update(last);
  }

  /** Call it when the item's order has changed. */
  update(item: T): void {
    this.moveUp(item);
    this.moveDown(item);
  }

  toSorted(): T[] {
    return this.items.toSorted(this.compare);
  }

  private moveUp(item: T): void {
    while (item.heapIndex > 0) {
      const parent = this.items[Math.floor((item.heapIndex - 1) / 2)];
      if (this.compare(item, parent) >= 0) return;
      this.swap(item, parent);
    }
  }

  private moveDown(item: T): void {
    for (;;) {
      const left = this.items.at(2 * item.heapIndex + 1);
      const right = this.items.at(2 * item.heapIndex + 2);
      const child = left && right && this.compare(right, left) < 0 ? right : left;
      if (!child || this.compare(child, item) >= 0) return;
      this.swap(item, child);
    }
  }

  private swap(item: T, other: T): void {
    const oldIndex = item.heapIndex;
    this.put(item, other.heapIndex);
    this.put(other, oldIndex);
  }

  private put(item: T, index: number): void {
    this.items[index] = item;
    item.heapIndex = index;
  }
}
