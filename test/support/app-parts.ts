import { applyDecorators, Controller, Get, UnauthorizedException } from '@nestjs/common';

export const daily = (capacity, more = {}) => ({ capacity, rate: 1, per: '1d', ...more });

/** A controller with `GET /` under these decorators, and the requests that reached its handler. */
export function route(...decorators) {
  const served: any[] = [];
  @Controller()
  class Shop {
    @Get()
    @applyDecorators(...decorators.reverse())
    list() {
      served.push(performance.now());
      return 'ok';
    }
  }
  return { controllers: [Shop], served };
}

/** Takes the user from the `user` header. */
export class AuthGuard {
  canActivate(context) {
    const req = context.switchToHttp().getRequest();
    if (!req.headers.user) throw new UnauthorizedException();
    req.user = { id: req.headers.user };
    return true;
  }
}
