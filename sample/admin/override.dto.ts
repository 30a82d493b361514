import { ApiPropertyOptional } from '@nestjs/swagger';
import { Allow, IsString, ValidateIf } from 'class-validator';

export class OverrideTargetDto {
  @ApiPropertyOptional({ example: 'acme', description: 'One caller. Leave it out for everyone.' })
  // Not @IsOptional, which would let `null` through.
  @ValidateIf((_, value) => value !== undefined)
  @IsString()
  key?: string;
}

/** The service checks the numbers, and knows which of them each kind of limit has. */
export class OverrideDto extends OverrideTargetDto {
  @ApiPropertyOptional({ description: '0 refuses everything.' })
  @Allow()
  capacity?: number;

  @ApiPropertyOptional({ description: 'For a bucket.' })
  @Allow()
  rate?: number;

  @ApiPropertyOptional({ description: 'For a bucket or a window, such as "1m".' })
  @Allow()
  per?: string;

  @ApiPropertyOptional({ description: 'For a quota, such as "Europe/Berlin".' })
  @Allow()
  timeZone?: string;

  @ApiPropertyOptional({ description: 'For a quota: a billing date, such as "2026-01-15".' })
  @Allow()
  anchor?: string;

  @ApiPropertyOptional({ description: 'For a quota: count, but never refuse.' })
  @Allow()
  soft?: boolean;

  @ApiPropertyOptional({ description: "In place of the others: multiplies each caller's own numbers." })
  @Allow()
  scale?: number;

  @ApiPropertyOptional({ description: 'Such as "1h". Leave it out to keep the override until it is cleared.' })
  @Allow()
  for?: string;
}
