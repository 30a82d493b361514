import { type ReadLimit, readLimit } from '../limit.js';
import { declarationsOf } from './declarations.js';

/** What the app, one class or one method adds to and drops from the limits around it. */
export interface Layer {
  readonly place: string;
  readonly limits: readonly ReadLimit[];
  readonly skipsAll: boolean;
  readonly skips: readonly string[];
}

export function readLayer(target: object, place: string, identity: string): Layer {
  const limits: ReadLimit[] = [];
  const skips: string[] = [];
  let skipsAll = false;
  let unnamed = 0;
  for (const declaration of declarationsOf(target)) {
    if (declaration.type === 'limit') {
      const decorator = declaration.kind === 'token' ? '@TokenBucket' : '@LeakyBucket';
      const anonymous = { name: unnamed ? `${place}#${unnamed + 1}` : place, identity: `${identity} ${unnamed}` };
      const limit = readLimit(`${decorator} on ${place}`, declaration.kind, declaration.options, anonymous);
      if (!limit.named) unnamed++;
      limits.push(limit);
    } else if (declaration.type === 'skip') {
      if (!declaration.names.every((name) => typeof name === 'string')) {
        throw new TypeError(`@SkipRateLimit on ${place}: give nothing, or names: @SkipRateLimit('search', 'daily').`);
      }
      skipsAll ||= declaration.names.length === 0;
      skips.push(...declaration.names.map((name) => name.trim()));
    }
  }
  return { place, limits, skipsAll, skips };
}

/** The limits in force under these layers, which go from the farthest to the handler's own. */
export function stack(layers: readonly Layer[]): ReadLimit[] {
  return layers.reduce<ReadLimit[]>((inherited, { limits, skipsAll, skips }) => {
    const dropped = (limit: ReadLimit): boolean =>
      skipsAll || skips.includes(limit.rule.name) || limits.some(({ rule }) => rule.tag === limit.rule.tag);
    return [...inherited.filter((limit) => !dropped(limit)), ...limits];
  }, []);
}

/** The names declared in the app. One name is one bucket, so it can have only one set of numbers. */
export class Names {
  /** By tag, which a dry run has of its own. */
  private readonly first = new Map<string, ReadLimit>();

  has(name: string): boolean {
    return [...this.first.values()].some(({ rule }) => rule.name === name);
  }

  register({ limits }: Layer): void {
    const here = new Set<string>();
    for (const limit of limits.filter(({ named }) => named)) {
      const { name, tag } = limit.rule;
      const other = this.first.get(tag) ?? limit;
      if (here.has(tag)) throw new TypeError(`${limit.place}: the "name" ${name} is here twice. Give each its own.`);
      if (numbersOf(other) !== numbersOf(limit)) {
        throw new TypeError(
          `${limit.place}: the "name" ${name} is ${numbersOf(limit)} here, but ${numbersOf(other)} in ${other.place}. ` +
            'Give each its own name, or declare the limit once and use it in both places.',
        );
      }
      here.add(tag);
      this.first.set(tag, other);
    }
  }
}

function numbersOf({ kind, rule }: ReadLimit): string {
  const perSecond = Number((rule.tokensPerMs * 1000).toPrecision(12));
  return `a ${kind} bucket of capacity ${rule.capacity} and ${perSecond} a second`;
}
