import { declare } from '../guard/boot/declarations.js';

/** A handler's requests, or all of a class's, are never held back or shed. Use it for health checks. */
export function SkipLoadShedding(): ClassDecorator & MethodDecorator {
  return (owner: object, name?: string | symbol, method?: PropertyDescriptor): void => {
    declare({ type: 'skip-shedding' }, owner, name, method?.value);
  };
}
