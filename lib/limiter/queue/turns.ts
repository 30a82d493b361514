import { Heap } from './heap.js';

/** With more priorities than this, adding up their costs for each refusal would be too slow. */
const MOST_PRIORITIES_TO_ADD = 32;

/** Calls that go in order. */
interface Member {
  readonly priority: number;
  readonly group: string;
  /** Of its next call. The lower came first. */
  readonly order: number;
  readonly nextCost: number;
  readonly totalCost: number;
  heapIndex: number;
}

interface Group<M extends Member> {
  readonly members: Heap<M>;
  /** The cost that it has been served, counted from its tier's `progress` when it came. */
  served: number;
  heapIndex: number;
}

/** All that wait at one priority. */
interface Tier<M extends Member> {
  readonly priority: number;
  readonly groups: Heap<Group<M>>;
  readonly groupsByName: Map<string, Group<M>>;
  /** The most that any group has been served. A new group starts here, so it gets no credit for the past. */
  progress: number;
  totalCost: number;
  heapIndex: number;
}

/**
 * Who is next: the highest priority. At equal priority, the group that will have been served the least after its next
 * call. Within a group, the first to come. This is self-clocked fair queuing, as between processes: see lua/claims.ts.
 */
export class Turns<M extends Member> {
  private readonly tiers = new Heap<Tier<M>>(byPriority);
  private readonly tiersByPriority = new Map<number, Tier<M>>();

  get next(): M | undefined {
    return this.tiers.first?.groups.first!.members.first;
  }

  /** The cost of the calls that have this priority. */
  costAt(priority: number): number {
    return this.tiersByPriority.get(priority)?.totalCost ?? 0;
  }

  /** The cost of the calls that have a higher priority, at the least. */
  costAbove(priority: number): number {
    const tiers = this.tiers.size > MOST_PRIORITIES_TO_ADD ? [this.tiers.first!] : this.tiersByPriority.values();
    let cost = 0;
    for (const tier of tiers) if (tier.priority > priority) cost += tier.totalCost;
    return cost;
  }

  add(member: M): void {
    const tier = this.tiersByPriority.get(member.priority) ?? this.addTier(member.priority);
    tier.totalCost += member.totalCost;
    const known = tier.groupsByName.get(member.group);
    const group = known ?? { members: new Heap<M>(byOrder), served: tier.progress, heapIndex: 0 };
    group.members.add(member);
    if (known) return tier.groups.update(group);
    tier.groupsByName.set(member.group, group);
    tier.groups.add(group);
  }

  remove(member: M): void {
    const tier = this.tiersByPriority.get(member.priority)!;
    const group = tier.groupsByName.get(member.group)!;
    tier.totalCost -= member.totalCost;
    group.members.remove(member);
    if (group.members.size > 0) return tier.groups.update(group);
    tier.groupsByName.delete(member.group);
    tier.groups.remove(group);
    if (tier.groups.size > 0) return;
    this.tiersByPriority.delete(tier.priority);
    this.tiers.remove(tier);
  }

  /** Call it when the member has gained or lost a call. */
  update(member: M, addedCost: number): void {
    const tier = this.tiersByPriority.get(member.priority)!;
    const group = tier.groupsByName.get(member.group)!;
    tier.totalCost += addedCost;
    group.members.update(member);
    tier.groups.update(group);
  }

  /** Counts the member's next call as served. Returns a function that gives its group the turn back. */
  use(member: M): () => void {
    const tier = this.tiersByPriority.get(member.priority)!;
    const group = tier.groupsByName.get(member.group)!;
    const servedBefore = group.served;
    group.served += member.nextCost;
    tier.progress = Math.max(tier.progress, group.served);
    tier.groups.update(group);
    return () => this.giveBack(member, servedBefore);
  }

  private giveBack(member: M, servedBefore: number): void {
    const tier = this.tiersByPriority.get(member.priority);
    const group = tier?.groupsByName.get(member.group);
    if (!tier || !group) return;
    group.served = Math.min(group.served, servedBefore);
    tier.groups.update(group);
  }

  private addTier(priority: number): Tier<M> {
    const groups = new Heap<Group<M>>(byShare);
    const tier = { priority, groups, groupsByName: new Map(), progress: 0, totalCost: 0, heapIndex: 0 };
    this.tiersByPriority.set(priority, tier);
    this.tiers.add(tier);
    return tier;
  }
}

export function byOrder(a: { order: number }, b: { order: number }): number {
  return a.order - b.order;
}

function byPriority(a: { priority: number }, b: { priority: number }): number {
  return b.priority - a.priority;
}

function byShare<M extends Member>(a: Group<M>, b: Group<M>): number {
  const nextOfA = a.members.first!;
  const nextOfB = b.members.first!;
  return a.served + nextOfA.nextCost - (b.served + nextOfB.nextCost) || byOrder(nextOfA, nextOfB);
}
