// Limits are declared in layers: on the module, on classes and on a method. Stacked, they give a handler's limits.
import { type ParsedLimit, parseLimit } from '../../config/parse-limit.js';
import { type ParsedPriority, readPriority } from '../../config/priority.js';
import { Settings } from '../../core/settings.js';
import { kindNamed } from '../../kinds/index.js';
import type { LimitRegistry } from '../../limiter/limit-registry.js';
import { declarationsOf } from './declarations.js';

/** What the app, one class or one method adds to the limits around it, and what it drops. */
export interface Layer {
  readonly place: string;
  readonly limits: readonly ParsedLimit[];
  readonly skipsAll: boolean;
  /** The names of the inherited limits that it drops. */
  readonly skips: readonly string[];
  readonly priority?: ParsedPriority;
  readonly skipsShedding?: boolean;
}

/** @param definitions The limits that `@RateLimit` can name. */
export function readLayer(target: object, place: string, identity: string, definitions: LimitRegistry): Layer {
  const limits: ParsedLimit[] = [];
  const skips: string[] = [];
  let skipsAll = false;
  let skipsShedding = false;
  let priority: ParsedPriority | undefined;

  for (const declaration of declarationsOf(target)) {
    switch (declaration.type) {
      case 'limit': {
        // We look the kind up by name, because the decorator may come from the package's other build.
        const kind = kindNamed(declaration.kind.name)!;
        const unnamed = nextUnnamed(limits, place, identity);
        limits.push(parseLimit(`${kind.decorator} on ${place}`, kind, declaration.options, { unnamed }));
        break;
      }
      case 'reference':
        limits.push(readReference(`@RateLimit on ${place}`, declaration.name, declaration.options, definitions));
        break;
      case 'priority':
        priority = readPriority(`@Priority on ${place}`, declaration.priority);
        break;
      case 'skip':
        skips.push(...readSkips(`@SkipRateLimit on ${place}`, declaration.names));
        if (declaration.names.length === 0) skipsAll = true;
        break;
      case 'skip-shedding':
        skipsShedding = true;
        break;
    }
  }
  return { place, limits, skipsAll, skips, priority, skipsShedding };
}

/** The limits in force under these layers, which go from the farthest to the handler's own. */
export function stack(layers: readonly Layer[]): ParsedLimit[] {
  let limits: ParsedLimit[] = [];
  for (const layer of layers) {
    const inherited = limits.filter((limit) => !drops(layer, limit));
    limits = [...inherited, ...layer.limits];
  }
  return limits;
}

function drops({ limits, skipsAll, skips }: Layer, { rule }: ParsedLimit): boolean {
  const declaresItAgain = limits.some((own) => own.rule.tag === rule.tag);
  return skipsAll || skips.includes(rule.name) || declaresItAgain;
}

/** What the next limit of a layer goes by, if it has no name. */
function nextUnnamed(
  earlier: readonly ParsedLimit[],
  place: string,
  identity: string,
): { name: string; identity: string } {
  const count = earlier.filter(({ named }) => !named).length;
  const name = count === 0 ? place : `${place}#${count + 1}`;
  return { name, identity: `${identity} ${count}` };
}

function readReference(place: string, name: unknown, changes: unknown, definitions: LimitRegistry): ParsedLimit {
  const checkedName = new Settings(place, { name }).text('name');
  const { kind, options } = definitions.find(place, checkedName);
  return parseLimit(place, kind, { ...options, ...new Settings(place, changes).values });
}

function readSkips(place: string, names: readonly unknown[]): string[] {
  if (names.every((name) => typeof name === 'string')) return names.map((name) => name.trim());
  throw new TypeError(`${place}: give nothing, or names: @SkipRateLimit('search', 'daily').`);
}
