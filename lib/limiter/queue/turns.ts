import { Heap } from './heap.js';

interface Member {
  readonly priority: number;
  readonly group: string;
  /** The lower came first. */
  readonly order: number;
  heapIndex: number;
}

interface Group<M extends Member> {
  readonly priority: number;
  readonly members: Heap<M>;
  /** When it last had a turn, as a count of turns. */
  lastTurn: number;
  heapIndex: number;
}

/** Who is next: the highest priority. At equal priority, groups take turns. Within a group, the first to come. */
export class Turns<M extends Member> {
  private readonly byName = new Map<string, Group<M>>();
  private readonly groups = new Heap<Group<M>>((a, b) =>
    a.priority === b.priority ? a.lastTurn < b.lastTurn : a.priority > b.priority,
  );
  private turns = 0;

  get next(): M | undefined {
    return this.groups.first?.members.first;
  }

  add(member: M): void {
    let group = this.byName.get(nameOf(member));
    if (!group) {
      const members = new Heap<M>((a, b) => a.order < b.order);
      group = { priority: member.priority, members, lastTurn: ++this.turns, heapIndex: 0 };
      this.byName.set(nameOf(member), group);
      this.groups.add(group);
    }
    group.members.add(member);
  }

  remove(member: M): void {
    const group = this.byName.get(nameOf(member))!;
    group.members.remove(member);
    if (group.members.first) return;
    this.byName.delete(nameOf(member));
    this.groups.remove(group);
  }

  /** Call it when the member's `order` has changed. */
  update(member: M): void {
    this.byName.get(nameOf(member))!.members.update(member);
  }

  /** Sends the member's group to the back. Returns a function that gives it its place again. */
  use(member: M): () => void {
    const before = this.byName.get(nameOf(member))!.lastTurn;
    this.move(member, ++this.turns);
    return () => this.move(member, Math.min(before, this.byName.get(nameOf(member))?.lastTurn ?? before));
  }

  private move(member: M, lastTurn: number): void {
    const group = this.byName.get(nameOf(member));
    if (!group) return;
    group.lastTurn = lastTurn;
    this.groups.update(group);
  }
}

function nameOf({ priority, group }: Member): string {
  return `${priority} ${group}`;
}
