import { isIP } from 'node:net';
import { BadRequestException, Body, Controller, Delete, Get, Param, Put, Query, UseGuards } from '@nestjs/common';
import { ApiBearerAuth, ApiQuery } from '@nestjs/swagger';
import {
  type Decision,
  type DeclaredLimit,
  ipKey,
  type RateLimitKey,
  type RateLimitOverride,
  RateLimitService,
  TokenBucket,
} from 'nestjs-buckets';
import { AdminGuard } from './admin.guard.js';
import { OverrideDto } from './override.dto.js';

/** A limit without a `key` counts addresses, and an address is not the same key as its text. */
const toKey = (text: string): RateLimitKey => (isIP(text) ? ipKey(text) : text);
const forKey = (text: string | undefined): { key?: RateLimitKey } => (text === undefined ? {} : { key: toKey(text) });

/** The service explains an unknown name or a bad number in a TypeError. */
function orBadRequest<T>(work: Promise<T>): Promise<T> {
  return work.catch((error) =>
    Promise.reject(error instanceof TypeError ? new BadRequestException(error.message) : error),
  );
}

@Controller('admin/limits')
@ApiBearerAuth()
@UseGuards(AdminGuard)
@TokenBucket({ name: 'admin-guesses', capacity: 10, rate: 10, per: '1h', count: (status) => status === 401 })
export class AdminController {
  constructor(private readonly limiter: RateLimitService) {}

  @Get()
  list(): { limits: DeclaredLimit[]; overrides: RateLimitOverride[] } {
    return { limits: this.limiter.limits(), overrides: this.limiter.overrides() };
  }

  @Get(':name/callers/:key')
  show(@Param('name') name: string, @Param('key') key: string): Promise<Decision> {
    return orBadRequest(this.limiter.peek(name, toKey(key)));
  }

  @Delete(':name/callers/:key')
  async reset(@Param('name') name: string, @Param('key') key: string): Promise<{ found: boolean }> {
    return { found: await orBadRequest(this.limiter.reset(name, toKey(key))) };
  }

  @Put(':name/override')
  override(@Param('name') name: string, @Body() { capacity, rate, key, for: duration }: OverrideDto): Promise<void> {
    const numbers = rate === undefined ? { capacity } : { capacity, rate };
    return orBadRequest(this.limiter.override(name, numbers, { ...forKey(key), for: duration }));
  }

  @Delete(':name/override')
  @ApiQuery({ name: 'key', required: false })
  clearOverride(@Param('name') name: string, @Query('key') key?: string): Promise<boolean> {
    return orBadRequest(this.limiter.clearOverride(name, forKey(key)));
  }
}
