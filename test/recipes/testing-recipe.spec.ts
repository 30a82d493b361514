import 'reflect-metadata';
import { expect, test } from '@jest/globals';
import { ManualClock } from 'nestjs-buckets';
import { importRecipes } from '../support/recipes.js';

// The page's own tests become this file's.
await importRecipes('recipes/testing.md');

test('a manual clock starts at a date in any usual form', () => {
  const starts = [new Date(86_400_000), '1970-01-02', 86_400_000];
  expect(starts.map((start) => new ManualClock(start).now())).toEqual([86_400_000, 86_400_000, 86_400_000]);
  expect(() => new ManualClock('tomorrow')).toThrow('A ManualClock starts at a date, not at "tomorrow".');
});
