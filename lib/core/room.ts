// The arithmetic of `capacity` and `reserved` under a plan, an override, a `scale` or an outage.

/** How much a rule has room for, in tokens. */
export interface Room {
  /** 0 refuses everything, and Infinity admits everything. */
  readonly capacity: number;
  /** The last tokens of the capacity, which only a priority above 0 may use. */
  readonly reserved: number;
  /**
   * A higher cost can never fit. It is usually `capacity - reserved`, but it stays as it was when a `scale` shrinks the
   * room. A cost that is too large for the smaller room is then admitted when nothing is in use.
   */
  readonly maxCost: number;
  /** The same, for a priority above 0. */
  readonly maxPriorityCost: number;
}

export function roomAsDeclared(capacity: number, reserved: number): Room {
  return { capacity, reserved, maxCost: capacity - reserved, maxPriorityCost: capacity };
}

/**
 * The room under a plan or an override. The reserve keeps its share: 20 of 100 becomes 2 of 10. But the reserve never
 * shuts out a cost that fitted before, and that the new capacity can hold.
 */
export function roomWithCapacity(declared: Room, capacity: number): Room {
  const hasShare = declared.reserved > 0 && declared.reserved < declared.capacity;
  if (!hasShare || capacity === Infinity) return roomAsDeclared(capacity, 0);

  const share = withoutError((declared.reserved * capacity) / declared.capacity);
  // One token is always left for callers without a priority.
  const reserved = Math.min(share, Math.max(0, capacity - 1));
  const maxCost = Math.max(capacity - reserved, Math.min(capacity, declared.maxCost));
  return { capacity, reserved, maxCost, maxPriorityCost: capacity };
}

/** The room under a `scale`, or one process's part of it in an outage. With a factor above 0, every cost that fitted still fits. */
export function roomTimes(room: Room, factor: number): Room {
  if (factor === 0) return roomAsDeclared(0, 0);

  const reserved = withoutError(room.reserved * factor);
  // Headers count whole tokens, and must not say that there is room for none.
  const leastCapacity = Math.min(reserved + 1, room.capacity);
  const capacity = Math.max(withoutError(room.capacity * factor), leastCapacity);
  return {
    capacity,
    reserved,
    maxCost: Math.max(room.maxCost, capacity - reserved),
    maxPriorityCost: Math.max(room.maxPriorityCost, capacity),
  };
}

/** Removes the rounding error of a product, so that 0.57 of 100 is 57, and not 56.99999999999999. */
export function withoutError(product: number): number {
  return Number.isInteger(product) ? product : Number(product.toPrecision(15));
}
