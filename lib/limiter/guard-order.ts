/** When a limit is checked. It is `'unknown'` until a request has shown what the callbacks read. */
export interface OrderOfLimit {
  order: 'beforeGuards' | 'afterGuards' | 'varies' | 'unknown';
  /** Why, in words. */
  orderReason: string;
}

/** Whether one limit is checked before or after the app's guards, on all its handlers. It keeps the first reason for each. */
export class GuardOrder {
  private before: string | undefined;
  private after: string | undefined;

  /** Whether `noteAfter` has been called. If so, there is no need to put another reason into words. */
  get hasReasonAfter(): boolean {
    return this.after !== undefined;
  }

  noteBefore(reason: string): void {
    this.before ??= reason;
  }

  noteAfter(reason: string): void {
    this.after ??= reason;
  }

  describe(): OrderOfLimit {
    const { before, after } = this;
    if (before && after) {
      return { order: 'varies', orderReason: `before the guards if ${before}; after them if ${after}` };
    }
    if (before) return { order: 'beforeGuards', orderReason: before };
    if (after) return { order: 'afterGuards', orderReason: after };
    return { order: 'unknown', orderReason: 'no request has run its callbacks yet' };
  }
}
