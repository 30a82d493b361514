import { ApiProperty } from '@nestjs/swagger';
import { IsString, Length } from 'class-validator';

export class ChatDto {
  @ApiProperty({
    example: 'one two three',
    description: 'Each word uses one token of the limit.',
    minLength: 1,
    maxLength: 2000,
  })
  @Length(1, 2000)
  @IsString()
  prompt!: string;
}
