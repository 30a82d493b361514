import { ApiProperty } from '@nestjs/swagger';
import { Transform } from 'class-transformer';
import { Matches } from 'class-validator';
import { phoneKey } from './keys.js';

export class SmsDto {
  @ApiProperty({
    example: '+1 555 0100',
    description: 'A number with its country code. Spaces, dots, hyphens and parentheses are ignored.',
  })
  // The number is the limit's key. Without this, each way to write it would get its own bucket.
  @Transform(({ value }) => (typeof value === 'string' ? phoneKey(value) : value))
  @Matches(/^\+[1-9]\d{6,14}$/, { message: 'phone must be a + and 7 to 15 digits, such as +1 555 0100' })
  phone!: string;
}
