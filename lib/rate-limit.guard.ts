import { type CanActivate, type ExecutionContext, Inject, Injectable } from '@nestjs/common';
import { Admission, type Checkpoint } from './guard/admission.js';

/** Its text is what Nest prints when a decorator is used in an app without the module. */
export const CHECKPOINT = Symbol.for('nestjs-buckets: import RateLimitModule.forRoot() in the root module');

/** Enforces the limits of a route. However often it is bound, a request pays once. */
@Injectable()
export class RateLimitGuard implements CanActivate {
  constructor(@Inject(CHECKPOINT) private readonly checkpoint: Checkpoint) {}

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    if (Admission.of(context)) return true;
    const route = this.checkpoint.routes.find(context);
    return route === undefined || new Admission(this.checkpoint, route, context).judgeEarly();
  }
}
