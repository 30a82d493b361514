import { type HttpException, IntrinsicException } from '@nestjs/common';
import { codeOf, messageOf } from '../refusal.js';

/** Apollo would report an `HttpException` as an internal error. This one is intrinsic, so that Nest does not log it. */
export class GraphqlRefusal extends IntrinsicException {
  /** GraphQL copies this property into the error that it sends. */
  readonly extensions: object;

  constructor(refusal: HttpException) {
    super(messageOf(refusal), { cause: refusal });
    this.extensions = codeOf(refusal);
  }
}
