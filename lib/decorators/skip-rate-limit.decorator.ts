import { declare } from '../guard/declarations.js';

/** Drops the inherited limits with these names, or all of them. Limits declared beside it still apply. */
export function SkipRateLimit(...names: string[]): ClassDecorator & MethodDecorator {
  return (type: object, _name?: unknown, method?: PropertyDescriptor): void => {
    declare(method?.value ?? type, { type: 'skip', names });
  };
}
