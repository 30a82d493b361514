// Keeps what our decorators were given, as metadata of their classes and methods.
import type { KnownKind } from '../../kinds/index.js';

const DECLARATIONS = 'nestjs-buckets:declarations';
/** It is kept on the prototype, by the method's name, so it is still there if a decorator replaces the method. */
const FIRST = 'nestjs-buckets:first-declaration';

/** What one decorator was given. It is read only at boot, so that an error can name its place. */
export type Declaration =
  | { readonly type: 'limit'; readonly kind: KnownKind; readonly options: unknown }
  | { readonly type: 'reference'; readonly name: unknown; readonly options: unknown }
  | { readonly type: 'priority'; readonly priority: unknown }
  | { readonly type: 'skip'; readonly names: readonly unknown[] }
  | { readonly type: 'skip-shedding' }
  | { readonly type: 'usage'; readonly name: string | undefined };

/** The declarations on this very class or method, top to bottom. */
export function declarationsOf(target: object): readonly Declaration[] {
  return Reflect.getOwnMetadata(DECLARATIONS, target) ?? [];
}

/** Takes the arguments of a class or method decorator, and gives the class or method. */
export function declare(declaration: Declaration, owner: object, name?: string | symbol, method?: object): object {
  const target = method ?? owner;
  // Decorators are applied bottom to top.
  Reflect.defineMetadata(DECLARATIONS, [declaration, ...declarationsOf(target)], target);

  const isFirstOnMethod = name !== undefined && !Reflect.hasOwnMetadata(FIRST, owner, name);
  if (isFirstOnMethod) Reflect.defineMetadata(FIRST, declaration, owner, name);
  return target;
}

/** Whether a decorator has put a function without our metadata in the place of a method that had it. */
export function hasLostDeclarations(prototype: object | null, name: string): boolean {
  if (!prototype) return false;
  if (!Object.hasOwn(prototype, name)) return hasLostDeclarations(Object.getPrototypeOf(prototype), name);
  const first: Declaration | undefined = Reflect.getOwnMetadata(FIRST, prototype, name);
  return first !== undefined && !declarationsOf(Reflect.get(prototype, name)).includes(first);
}

/** Puts an enhancer first or last among those of a class or method, once. */
export function bind(metadataKey: string, target: object, enhancer: object, position: 'first' | 'last'): void {
  const bound: object[] = Reflect.getMetadata(metadataKey, target) ?? [];
  const others = bound.filter((other) => other !== enhancer);
  const enhancers = position === 'first' ? [enhancer, ...others] : [...others, enhancer];
  Reflect.defineMetadata(metadataKey, enhancers, target);
}
