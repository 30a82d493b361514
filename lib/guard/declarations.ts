import type { BucketKind } from '../limit.js';

const DECLARATIONS = 'nestjs-buckets:declarations';

/** What one decorator says, unread until the boot so that an error can name its place. */
export type Declaration =
  | { readonly type: 'limit'; readonly kind: BucketKind; readonly options: unknown }
  | { readonly type: 'skip'; readonly names: readonly unknown[] }
  | { readonly type: 'usage'; readonly name: string | undefined };

/** Those on this very class or method, top to bottom. */
export function declarationsOf(target: object): readonly Declaration[] {
  return Reflect.getOwnMetadata(DECLARATIONS, target) ?? [];
}

export function declare(target: object, declaration: Declaration): void {
  // Decorators are applied bottom to top.
  Reflect.defineMetadata(DECLARATIONS, [declaration, ...declarationsOf(target)], target);
}

/** Puts an enhancer first or last among those of a class or method, once. */
export function bind(metadataKey: string, target: object, enhancer: object, position: 'first' | 'last'): void {
  const others = ((Reflect.getMetadata(metadataKey, target) ?? []) as object[]).filter((other) => other !== enhancer);
  Reflect.defineMetadata(metadataKey, position === 'first' ? [enhancer, ...others] : [...others, enhancer], target);
}
