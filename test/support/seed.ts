/** The parameters of a property. The seed is fixed, unless SEED gives another. TIMES multiplies the runs. */
export const seeded = (numRuns: number) => ({
  seed: Number(process.env.SEED ?? 20261231),
  numRuns: numRuns * Number(process.env.TIMES ?? 1),
});
