import { ApiProperty } from '@nestjs/swagger';
import { IsString, Length, Matches, MaxLength } from 'class-validator';

export class LoginDto {
  @ApiProperty({ example: 'ada', maxLength: 100 })
  @Matches(/\S/, { message: 'account must not be blank' })
  @MaxLength(100)
  @IsString()
  account!: string;

  @ApiProperty({
    example: 'open sesame',
    description: 'Only "open sesame" is correct. Five wrong passwords lock the account.',
    minLength: 1,
    maxLength: 100,
  })
  @Length(1, 100)
  @IsString()
  password!: string;
}
