import { type HttpException, IntrinsicException } from '@nestjs/common';
import type { Args } from '../../guard/nest.js';
import { hasBasicAuthorization, hasPasswordField, isPasswordField } from '../../guard/request/callbacks/password.js';
import type { Transport } from '../../guard/request/transport.js';
import type { AnyRequest } from '../../kinds/options.js';
import { holdInput } from '../http/hold-input.js';
import { realRequestOf } from '../http/real-request.js';
import { connectionOf, hasLeft, ifOpen, onOutcome, rawOf } from '../http/response.js';
import { onClose } from '../on-close.js';
import { codeOf, messageOf } from '../refusal.js';
import { releasingAtEnd } from './subscription.js';

export const graphql: Transport = {
  hasGuards: true,
  request,
  origin(args) {
    const { req, reply, extra } = contextOf(args);
    return realRequestOf(req) ?? realRequestOf(reply?.request) ?? realRequestOf(extra?.request) ?? { ip: req?.ip };
  },
  hasPassword: (args) => hasBasicAuthorization(request(args)?.headers) || hasPasswordArgument(args),
  response: (args) => ifOpen(responseOf(args)),
  // `info` is made anew for each field and alias.
  scope: (args) => args.at(-1),
  hasLeft: (args) => hasLeft(request(args)),
  onLeave: (args, listener) => onClose(connectionOf(request(args)), 'close', listener),
  send(refusal) {
    throw new GraphqlRefusal(refusal);
  },

  input: { hold: (args) => holdInput(request(args)) },
  status: {
    isShared: true,
    onOutcome: (args, listener) => onOutcome(request(args), rawOf(responseOf(args)), listener),
  },
  streams: {
    holdResult(args, result, hold) {
      const isStream = args.at(-1).operation?.operation === 'subscription' && Symbol.asyncIterator in Object(result);
      return isStream ? holdWhileSubscribed(args, result as AsyncIterable<unknown>, hold()) : result;
    },
  },
  quirks: { injectedRequest: contextOf },
};

/** Apollo would report an `HttpException` as an internal error. Nest does not log an intrinsic one. */
export class GraphqlRefusal extends IntrinsicException {
  /** GraphQL copies this property into the error that it sends. */
  readonly extensions: object;

  constructor(refusal: HttpException) {
    super(messageOf(refusal), { cause: refusal });
    this.extensions = codeOf(refusal);
  }
}

/** Any number of aliases can be given one large variable, which we search only once. */
const searched = new WeakMap<object, boolean>();

/** The field's arguments are second. A reference resolver has none. */
function hasPasswordArgument(args: Args): boolean {
  const entries = args.length > 3 ? Object.entries(args[1] ?? {}) : [];
  return entries.some(([name, value]) => {
    if (isPasswordField(name, value)) return true;
    if (typeof value !== 'object' || value === null) return false;
    if (!searched.has(value)) searched.set(value, hasPasswordField(value));
    return searched.get(value);
  });
}

function holdWhileSubscribed(args: Args, stream: AsyncIterable<unknown>, end: () => void): AsyncIterable<unknown> {
  const release = (): void => (stopListening(), end());
  const stopListening = graphql.onLeave(args, release);
  if (graphql.hasLeft(args)) release();
  return releasingAtEnd(stream, release);
}

/** An object that all the fields of one operation share, and no other operation does. */
export function operationOf(args: Args): object {
  const { variableValues } = args.at(-1);
  if (typeof variableValues === 'object' && variableValues) return variableValues;
  throw new Error(`This GraphQL server gives resolvers no "info.variableValues", so charge: 'operation' cannot work.`);
}

/** It is next to last, because a reference resolver gets no field arguments. */
function contextOf(args: Args): AnyRequest {
  return args.at(-2) ?? {};
}

function responseOf(args: Args): AnyRequest {
  const context = contextOf(args);
  return context.reply ?? context.res ?? context.req?.res;
}

function request(args: Args): AnyRequest {
  const context = contextOf(args);
  const req = context.req ?? context.reply?.request;
  // Over graphql-ws, Nest's `req` is the socket's context. Guards put `user` on either, so we show both.
  const upgrade = req?.extra?.request ?? (req ? undefined : context.extra?.request);
  return upgrade ? Object.assign(Object.create(upgrade), req) : req;
}
