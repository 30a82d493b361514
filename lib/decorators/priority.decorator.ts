import { declare } from '../guard/boot/declarations.js';
import type { AnyRequest, PriorityOption } from '../kinds/options.js';

/** The priority of a handler's requests, or of all of a class's. Above 0, they may use what a limit has `reserved`. */
export function Priority<Req = AnyRequest>(priority: PriorityOption<Req>): ClassDecorator & MethodDecorator {
  return (owner: object, name?: string | symbol, method?: PropertyDescriptor): void => {
    declare({ type: 'priority', priority }, owner, name, method?.value);
  };
}
