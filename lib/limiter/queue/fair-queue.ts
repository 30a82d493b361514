import { Heap } from './heap.js';

/** With more priorities than this, adding up their costs for each refusal would be too slow. */
const MOST_PRIORITIES_TO_ADD = 32;

/** What the fair queue needs to know of a `Flow`, whose calls go in order. */
interface QueuedFlow {
  readonly priority: number;
  readonly group: string;
  /** The order of its next call. A lower number came earlier. */
  readonly order: number;
  /** The cost of its next call, and of all its calls. */
  readonly nextCost: number;
  readonly totalCost: number;
  heapIndex: number;
}

/** The flows with one priority and one `group`. */
interface Group<F extends QueuedFlow> {
  readonly flows: Heap<F>;
  /** The cost that it has been served, added to what its tier's `progress` was when the group came. */
  served: number;
  heapIndex: number;
}

/** All that wait at one priority. */
interface Tier<F extends QueuedFlow> {
  readonly priority: number;
  readonly groups: Heap<Group<F>>;
  readonly groupsByName: Map<string, Group<F>>;
  /** The most that any group has been served, within one turn. A new group starts here, so it gets no credit for the past. */
  progress: number;
  totalCost: number;
  heapIndex: number;
}

/**
 * Says which of a line's flows is next:
 *
 * 1. The highest priority.
 * 2. At equal priority, the group that will have been served the least after its next call.
 * 3. Within a group, the call that came first.
 *
 * This is self-clocked fair queuing. Processes take turns in the same way: see store/redis/lua/claims.ts.
 */
export class FairQueue<F extends QueuedFlow> {
  private readonly tiers = new Heap<Tier<F>>(byPriority);
  private readonly tiersByPriority = new Map<number, Tier<F>>();

  get next(): F | undefined {
    return this.tiers.first?.groups.first!.flows.first;
  }

  /** The cost of the calls that have this priority. */
  costAt(priority: number): number {
    return this.tiersByPriority.get(priority)?.totalCost ?? 0;
  }

  /** The cost of the calls that have a higher priority. With very many priorities, it counts only the highest. */
  costAbove(priority: number): number {
    const tiers = this.tiers.size > MOST_PRIORITIES_TO_ADD ? [this.tiers.first!] : this.tiersByPriority.values();
    let cost = 0;
    for (const tier of tiers) {
      if (tier.priority > priority) cost += tier.totalCost;
    }
    return cost;
  }

  add(flow: F): void {
    const tier = this.tiersByPriority.get(flow.priority) ?? this.addTier(flow.priority);
    tier.totalCost += flow.totalCost;

    const group = tier.groupsByName.get(flow.group);
    if (!group) return addGroup(tier, flow);
    group.flows.add(flow);
    tier.groups.update(group);
  }

  remove(flow: F): void {
    const tier = this.tiersByPriority.get(flow.priority)!;
    const group = tier.groupsByName.get(flow.group)!;
    tier.totalCost -= flow.totalCost;
    group.flows.remove(flow);
    if (group.flows.size > 0) return tier.groups.update(group);

    tier.groupsByName.delete(flow.group);
    tier.groups.remove(group);
    if (tier.groups.size > 0) return;

    this.tiersByPriority.delete(tier.priority);
    this.tiers.remove(tier);
  }

  /** Call it when the flow has gained or lost a call. */
  update(flow: F, addedCost: number): void {
    const tier = this.tiersByPriority.get(flow.priority)!;
    const group = tier.groupsByName.get(flow.group)!;
    tier.totalCost += addedCost;
    group.flows.update(flow);
    tier.groups.update(group);
  }

  /** Counts the flow's next call as served. Returns a function that gives its group the turn back. */
  useTurn(flow: F): () => void {
    const tier = this.tiersByPriority.get(flow.priority)!;
    const group = tier.groupsByName.get(flow.group)!;
    const servedBefore = group.served;
    const progressBefore = tier.progress;
    group.served += flow.nextCost;
    tier.progress = Math.max(tier.progress, group.served);
    tier.groups.update(group);
    return () => this.giveTurnBack(flow, servedBefore, progressBefore);
  }

  private giveTurnBack(flow: F, servedBefore: number, progressBefore: number): void {
    const tier = this.tiersByPriority.get(flow.priority);
    const group = tier?.groupsByName.get(flow.group);
    if (!tier || !group) return;
    // Otherwise a group that comes next would start a turn behind this one.
    if (tier.progress === group.served) tier.progress = Math.min(tier.progress, progressBefore);
    group.served = Math.min(group.served, servedBefore);
    tier.groups.update(group);
  }

  private addTier(priority: number): Tier<F> {
    const groups = new Heap<Group<F>>(byShare);
    const tier = { priority, groups, groupsByName: new Map(), progress: 0, totalCost: 0, heapIndex: 0 };
    this.tiersByPriority.set(priority, tier);
    this.tiers.add(tier);
    return tier;
  }
}

function addGroup<F extends QueuedFlow>(tier: Tier<F>, flow: F): void {
  const group = { flows: new Heap<F>(byOrder), served: tier.progress, heapIndex: 0 };
  group.flows.add(flow);
  tier.groupsByName.set(flow.group, group);
  tier.groups.add(group);
}

export function byOrder(first: { order: number }, second: { order: number }): number {
  return first.order - second.order;
}

function byPriority(first: { priority: number }, second: { priority: number }): number {
  return second.priority - first.priority;
}

function byShare<F extends QueuedFlow>(first: Group<F>, second: Group<F>): number {
  return servedAfterNextCall(first) - servedAfterNextCall(second) || byOrder(first.flows.first!, second.flows.first!);
}

function servedAfterNextCall<F extends QueuedFlow>({ served, flows }: Group<F>): number {
  return served + flows.first!.nextCost;
}
