import { declare } from '../guard/boot/declarations.js';

/** Drops the inherited limits with these names, or all of them. Limits declared beside it still apply. */
export function SkipRateLimit(...names: string[]): ClassDecorator & MethodDecorator {
  return (owner: object, name?: string | symbol, method?: PropertyDescriptor): void => {
    declare({ type: 'skip', names }, owner, name, method?.value);
  };
}
