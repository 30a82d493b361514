/** A binary heap. An item knows its own place, so that it can be removed or moved without a search. */
export class Heap<T extends { heapIndex: number }> {
  private readonly items: T[] = [];

  constructor(private readonly comesBefore: (a: T, b: T) => boolean) {}

  get first(): T | undefined {
    return this.items[0];
  }

  add(item: T): void {
    item.heapIndex = this.items.push(item) - 1;
    this.update(item);
  }

  remove(item: T): void {
    const last = this.items.pop()!;
    if (last === item) return;
    this.items[(last.heapIndex = item.heapIndex)] = last;
    this.update(last);
  }

  /** Call it when the item's order has changed. */
  update(item: T): void {
    const { items } = this;
    for (;;) {
      const parent = items[(item.heapIndex - 1) >> 1] as T | undefined;
      const [left, right] = [items[2 * item.heapIndex + 1], items[2 * item.heapIndex + 2]];
      const child = right && this.comesBefore(right, left) ? right : left;
      const other = parent && this.comesBefore(item, parent) ? parent : child && this.comesBefore(child, item) && child;
      if (!other) return;
      [items[other.heapIndex], items[item.heapIndex]] = [item, other];
      [item.heapIndex, other.heapIndex] = [other.heapIndex, item.heapIndex];
    }
  }
}
