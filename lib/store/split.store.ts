import type { Outcome } from '../bucket/arithmetic.js';
import { adjust, type Charge } from '../bucket/charge.js';
import { refuses } from '../bucket/decision.js';
import { groupBy } from './group-by.js';
import { ask, type Done, type Store } from './store.js';

type PartOf = (id: string) => unknown;

/** All or nothing, on a store that is atomic only within one part, such as a Cluster slot. */
export class SplitStore implements Store {
  constructor(
    private readonly inner: Store,
    private readonly partOf: PartOf,
  ) {}

  apply(charges: readonly Charge[], done: Done): void {
    if (charges.length === 1) this.inner.apply(charges, done);
    else applyInParts(this.inner, charges, this.partOf).then(done, done);
  }

  open(): Promise<void> {
    return this.inner.open();
  }

  close(): Promise<void> {
    return this.inner.close();
  }
}

/** Takes first and gives back on a refusal: a rival may be refused meanwhile, but none is over-admitted. */
export async function applyInParts(
  store: Pick<Store, 'apply'>,
  charges: readonly Charge[],
  partOf: PartOf,
): Promise<Outcome[]> {
  const parts = groupBy(charges, ({ id }) => partOf(id));
  const answers = (await Promise.all(parts.map((part) => ask(store, part)))).flat();
  const byId = new Map(answers.map((outcome) => [outcome.charge.id, outcome]));
  const outcomes = charges.map(({ id }) => byId.get(id)!);
  if (!outcomes.some(refuses)) return outcomes;
  return Promise.all(
    outcomes.map(async (outcome, i) => {
      if (!outcome.taken) return outcome;
      const [after] = await ask(store, [adjust(charges[i].rule, charges[i].id, -charges[i].cost)]);
      return { ...after, charge: outcome.charge, reason: undefined };
    }),
  );
}
