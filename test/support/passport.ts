import { Injectable } from '@nestjs/common';
import { AuthGuard, PassportStrategy } from '@nestjs/passport';
import jwt from 'jsonwebtoken';
import passportJwt from 'passport-jwt';
import passportLocal from 'passport-local';

const SECRET = 'only for tests';

export const bearer = (id, claims = {}) => ({ authorization: `Bearer ${jwt.sign({ id, ...claims }, SECRET)}` });
export const FORGED = { authorization: `Bearer ${jwt.sign({ id: 'ann' }, 'a guess')}` };

/** How many requests have reached a guard. They stay in it until `gate` resolves. */
export const checks = { count: 0, gate: undefined as Promise<void> | undefined };

/** Called by each check of a password. */
export const lookUps = { next: (): unknown => undefined };

/** Keeps requests in the guards until the function that it returns is called. */
export function closeGate() {
  let open;
  checks.gate = new Promise((resolve) => (open = resolve));
  return open as () => void;
}

@Injectable()
class JwtStrategy extends PassportStrategy(passportJwt.Strategy) {
  constructor() {
    super({ jwtFromRequest: passportJwt.ExtractJwt.fromAuthHeaderAsBearerToken(), secretOrKey: SECRET });
  }

  validate(claims) {
    return claims;
  }
}

@Injectable()
class LocalStrategy extends PassportStrategy(passportLocal.Strategy) {
  async validate(username, password) {
    await lookUps.next();
    return password === 'right' && { id: username };
  }
}

export const strategies = [JwtStrategy, LocalStrategy];

function guardOf(strategy: string): any {
  @Injectable()
  class Guard extends AuthGuard(strategy) {
    constructor() {
      super({});
    }

    async canActivate(context) {
      checks.count++;
      await checks.gate;
      return (await super.canActivate(context)) as boolean;
    }

    getRequest(context) {
      const [first, , graphql] = context.getArgs();
      if (context.getType() === 'ws') return Object.assign(first, { headers: first.handshake.headers });
      return context.getType() === 'graphql' ? graphql.req : first;
    }
  }
  return Guard;
}

export const JwtGuard = guardOf('jwt');
export const LocalGuard = guardOf('local');

/** Lets anonymous callers in too. */
@Injectable()
export class OptionalJwtGuard extends JwtGuard {
  handleRequest(_, user) {
    return user || undefined;
  }
}
