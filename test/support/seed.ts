/** The parameters of a property. The seed is fixed, unless SEED gives another. */
export const seeded = (numRuns: number) => ({ seed: Number(process.env.SEED ?? 20261231), numRuns });
