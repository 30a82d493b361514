import { ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { IsNumber, IsOptional, IsString } from 'class-validator';

export class OverrideDto {
  @ApiProperty({ example: 500, description: '0 refuses everything.' })
  @IsNumber()
  capacity!: number;

  @ApiPropertyOptional({ description: 'For a bucket only.' })
  @IsOptional()
  @IsNumber()
  rate?: number;

  @ApiPropertyOptional({ example: 'acme', description: 'Leave it out to change the limit for everyone.' })
  @IsOptional()
  @IsString()
  key?: string;

  @ApiPropertyOptional({ example: '1h', description: 'Leave it out to keep the override until it is cleared.' })
  @IsOptional()
  @IsString()
  for?: string;
}
