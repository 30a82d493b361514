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
  readonly skips: readonly string[];
  readonly priority?: ParsedPriority;
  readonly skipsShedding?: boolean;
}

/** @param definitions The limits that `@RateLimit` can name. */
export function readLayer(target: object, place: string, identity: string, definitions: LimitRegistry): Layer {
  const limits: ParsedLimit[] = [];
  const skips: string[] = [];
  let skipsAll = false;
  let priority: ParsedPriority | undefined;
  for (const declaration of declarationsOf(target)) {
    if (declaration.type === 'limit') {
      const count = limits.filter(({ named }) => !named).length;
      const unnamed = { name: count ? `${place}#${count + 1}` : place, identity: `${identity} ${count}` };
      // By name, because the decorator may come from the package's other build, which has kinds of its own.
      const kind = kindNamed(declaration.kind.name)!;
      limits.push(parseLimit(`${kind.decorator} on ${place}`, kind, declaration.options, { unnamed }));
    } else if (declaration.type === 'reference') {
      limits.push(readReference(`@RateLimit on ${place}`, declaration.name, declaration.options, definitions));
    } else if (declaration.type === 'priority') {
      priority = readPriority(`@Priority on ${place}`, declaration.priority);
    } else if (declaration.type === 'skip') {
      if (!declaration.names.every((name) => typeof name === 'string')) {
        throw new TypeError(`@SkipRateLimit on ${place}: give nothing, or names: @SkipRateLimit('search', 'daily').`);
      }
      skipsAll ||= declaration.names.length === 0;
      skips.push(...declaration.names.map((name) => name.trim()));
    }
  }
  const skipsShedding = declarationsOf(target).some(({ type }) => type === 'skip-shedding');
  return { place, limits, skipsAll, skips, priority, skipsShedding };
}

/** The limits in force under these layers, which go from the farthest to the handler's own. */
export function stack(layers: readonly Layer[]): ParsedLimit[] {
  return layers.reduce<ParsedLimit[]>((inherited, { limits, skipsAll, skips }) => {
    const dropped = (limit: ParsedLimit): boolean =>
      skipsAll || skips.includes(limit.rule.name) || limits.some(({ rule }) => rule.tag === limit.rule.tag);
    return [...inherited.filter((limit) => !dropped(limit)), ...limits];
  }, []);
}

function readReference(place: string, name: unknown, changes: unknown, definitions: LimitRegistry): ParsedLimit {
  const { kind, options } = definitions.find(place, new Settings(place, { name }).text('name'));
  return parseLimit(place, kind, { ...options, ...new Settings(place, changes).values });
}
