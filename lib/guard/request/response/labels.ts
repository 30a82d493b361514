// The names that limits go by in headers.
import type { ParsedLimit } from '../../../config/parse-limit.js';

/** Class and method names are not for clients, so unnamed limits go by "default", "default-2" and so on. */
export function labelLimits(limits: readonly ParsedLimit[]): string[] {
  const taken = new Set(limits.map(({ rule }) => rule.name));
  return limits.map(({ named, rule }) => {
    // Headers never list a dry run, so it must not use up a name.
    if (named || rule.dryRun) return labelOf(rule.name);
    const name = firstFreeName(taken);
    taken.add(name);
    return labelOf(name);
  });
}

/** A name as a header's string: in quotes, and with all but printable ASCII encoded as in a URL. */
export function labelOf(name: string): string {
  const ascii = name.toWellFormed().replace(/[^\x20-\x7e]+|%/g, encodeURIComponent);
  return JSON.stringify(ascii);
}

function firstFreeName(taken: ReadonlySet<string>): string {
  let name = 'default';
  for (let i = 2; taken.has(name); i++) name = `default-${i}`;
  return name;
}
