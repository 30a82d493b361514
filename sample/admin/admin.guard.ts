import { hash, randomBytes, timingSafeEqual } from 'node:crypto';
import { type CanActivate, type ExecutionContext, Injectable, Logger, UnauthorizedException } from '@nestjs/common';
import type { Request } from 'express';

@Injectable()
export class AdminGuard implements CanActivate {
  private readonly token = process.env.ADMIN_TOKEN || randomBytes(12).toString('base64url');

  constructor() {
    if (!process.env.ADMIN_TOKEN) new Logger(AdminGuard.name).log(`The bearer token for /admin is ${this.token}`);
  }

  canActivate(context: ExecutionContext): boolean {
    const given = context.switchToHttp().getRequest<Request>().get('authorization') ?? '';
    const digestOf = (text: string): Buffer => hash('sha256', text, 'buffer');
    if (timingSafeEqual(digestOf(given), digestOf(`Bearer ${this.token}`))) return true;
    throw new UnauthorizedException();
  }
}
