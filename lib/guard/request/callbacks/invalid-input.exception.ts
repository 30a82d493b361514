import { BadRequestException } from '@nestjs/common';

/** A request whose key or cost is not valid. */
export class InvalidInputException extends BadRequestException {}
