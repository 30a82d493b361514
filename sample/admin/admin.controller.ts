import {
  BadRequestException,
  Body,
  Controller,
  Delete,
  Get,
  NotFoundException,
  Param,
  Put,
  Query,
  UseGuards,
} from '@nestjs/common';
import { ApiBearerAuth, ApiBody, ApiOperation, ApiParam } from '@nestjs/swagger';
import {
  type Decision,
  type DeclaredLimit,
  type RateLimitOverride,
  RateLimitService,
  SkipRateLimit,
  TokenBucket,
} from 'nestjs-buckets';
import { AdminGuard } from './admin.guard.js';
import { OverrideDto, OverrideTargetDto } from './override.dto.js';

const forKey = (key: string | undefined): { key?: string } => (key === undefined ? {} : { key });

/** The service explains an unknown name or a bad number in a TypeError. */
function orBadRequest<T>(work: Promise<T>): Promise<T> {
  return work.catch((error) =>
    Promise.reject(error instanceof TypeError ? new BadRequestException(error.message) : error),
  );
}

const GUESSES = 'admin-guesses';

const ApiName = ApiParam({
  name: 'name',
  example: 'reports',
  description: "A limit's name, from `GET /admin/limits`.",
});
const ApiKey = ApiParam({
  name: 'key',
  example: 'acme',
  description: 'Who that limit counts: a customer, an account, a phone number, or an address such as 127.0.0.1.',
});

@Controller('admin/limits')
@ApiBearerAuth()
@UseGuards(AdminGuard)
// Or an override of the app-wide limit could lock out the route that clears it.
@SkipRateLimit('app')
@TokenBucket({ name: GUESSES, capacity: 10, rate: 10, per: '1h', count: (status) => status === 401 })
export class AdminController {
  constructor(private readonly limiter: RateLimitService) {}

  @Get()
  @ApiOperation({ summary: 'Every limit, and the overrides in force' })
  list(): { limits: DeclaredLimit[]; overrides: RateLimitOverride[] } {
    return { limits: this.limiter.limits(), overrides: this.limiter.overrides() };
  }

  @Get(':name/callers/:key')
  @ApiOperation({ summary: 'What one caller has used of a limit' })
  @ApiName
  @ApiKey
  show(@Param('name') name: string, @Param('key') key: string): Promise<Decision> {
    return orBadRequest(this.limiter.peek(name, key));
  }

  @Delete(':name/callers/:key')
  @ApiOperation({ summary: 'Forget what one caller has used, and lift their block' })
  @ApiName
  @ApiKey
  async reset(@Param('name') name: string, @Param('key') key: string): Promise<{ found: boolean }> {
    return { found: await orBadRequest(this.limiter.reset(name, key)) };
  }

  @Put(':name/override')
  @ApiOperation({ summary: "Change a limit's numbers, for one caller or for everyone" })
  @ApiName
  @ApiBody({
    type: OverrideDto,
    examples: {
      'More for one customer': { value: { capacity: 500, key: 'acme', for: '1h' } },
      'Half for everyone': { value: { scale: 0.5, for: '5m' } },
    },
  })
  override(@Param('name') name: string, @Body() { key, for: duration, ...numbers }: OverrideDto): Promise<void> {
    if (name.trim() === GUESSES) throw new BadRequestException('An override of this limit could lock you out.');
    const given = Object.fromEntries(Object.entries(numbers).filter(([, value]) => value !== undefined));
    return orBadRequest(this.limiter.override(name, given, { ...forKey(key), for: duration }));
  }

  @Delete(':name/override')
  @ApiOperation({ summary: 'Clear an override. The answer is 404 if there is none' })
  @ApiName
  async clearOverride(@Param('name') name: string, @Query() { key }: OverrideTargetDto): Promise<void> {
    const wasThere = await orBadRequest(this.limiter.clearOverride(name, forKey(key)));
    if (!wasThere) throw new NotFoundException(`There is no such override of "${name}".`);
  }
}
