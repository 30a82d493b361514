import { Body, Controller, HttpCode, Post, UnauthorizedException } from '@nestjs/common';
import { ApiOkResponse, ApiOperation, ApiUnauthorizedResponse } from '@nestjs/swagger';
import type { Request } from 'express';
import { TokenBucket } from 'nestjs-buckets';
import { nameKey } from './keys.js';
import { LoginDto } from './login.dto.js';

/**
 * The limit and the handler must agree on which spellings are one account.
 * Guards run before validation, so the limit can see any body. Validation rejects the odd ones before the password check.
 */
const accountOf = (body?: { account?: unknown }): string =>
  typeof body?.account === 'string' ? nameKey(body.account) : '';

/** Not every failure: an error of our own must not lock an account. */
const isWrongPassword = (status: number): boolean => status === 401;

@Controller()
export class LoginController {
  @Post('login')
  @HttpCode(200)
  @ApiOperation({ summary: 'A login: only wrong passwords count, by address and by account' })
  @ApiOkResponse({ description: 'The password is right. This costs nothing.' })
  @ApiUnauthorizedResponse({ description: 'The password is wrong. This counts against the address and the account.' })
  @TokenBucket({ name: 'login-address', capacity: 20, rate: 20, per: '1h', count: isWrongPassword, showKeys: true })
  @TokenBucket<Request>({
    name: 'login-account',
    capacity: 5,
    rate: 5,
    per: '15m',
    count: isWrongPassword,
    blockFor: ['5m', '15m', '1h'],
    beforeGuards: true,
    // It has no `showKeys`, because people sometimes type their password into the field for the account.
    key: (req) => accountOf(req.body),
  })
  login(@Body() body: LoginDto): { account: string } {
    if (body.password !== 'open sesame') throw new UnauthorizedException();
    return { account: accountOf(body) };
  }
}
