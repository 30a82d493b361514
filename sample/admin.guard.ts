import { hash, randomBytes, timingSafeEqual } from 'node:crypto';
import { type CanActivate, type ExecutionContext, Injectable, Logger, UnauthorizedException } from '@nestjs/common';
import type { Request, Response } from 'express';

export type AdminRequest = Request & { admin?: string };

/** The browser asks for a name and a password. A real app would check its staff's session here. */
@Injectable()
export class AdminGuard implements CanActivate {
  // No limit covers the dashboard, so the password must be too long to guess.
  private readonly password = process.env.ADMIN_TOKEN || randomBytes(12).toString('base64url');

  constructor() {
    if (process.env.ADMIN_TOKEN) return;
    new Logger(AdminGuard.name).log(`Sign in to /admin/limits with any name, and the password ${this.password}`);
  }

  canActivate(context: ExecutionContext): boolean {
    const http = context.switchToHttp();
    const req = http.getRequest<AdminRequest>();
    const { name, password } = credentialsOf(req);
    if (!timingSafeEqual(digestOf(password), digestOf(this.password))) {
      http.getResponse<Response>().set('WWW-Authenticate', 'Basic realm="Rate limits", charset="UTF-8"');
      throw new UnauthorizedException('Give any name, and the password that the sample printed when it started.');
    }
    req.admin = name;
    return true;
  }
}

function credentialsOf(req: Request): { name: string; password: string } {
  const encoded = req.get('authorization')?.replace(/^Basic /i, '') ?? '';
  const [name, ...rest] = Buffer.from(encoded, 'base64').toString().split(':');
  return { name, password: rest.join(':') };
}

function digestOf(text: string): Buffer {
  return hash('sha256', text, 'buffer');
}
