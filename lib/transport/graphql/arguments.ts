// Reads a resolver's arguments: the parent, the field's arguments, the context and the info.
// A reference resolver gets no field arguments, so we count from the end.
import type { Args } from '../../guard/nest.js';
import { hasPasswordField, isPasswordField } from '../../guard/request/callbacks/password.js';
import type { Origin } from '../../guard/request/transport.js';
import type { AnyRequest } from '../../kinds/options.js';
import { realRequestOf } from '../http/real-request.js';

const ARGUMENTS_OF_A_FIELD = 4;

/** Any number of aliases can be given one large variable, so we search each value only once. */
const passwordSearches = new WeakMap<object, boolean>();

/** GraphQL makes it anew for each field and alias. */
export function infoOf(args: Args): AnyRequest {
  return args.at(-1);
}

export function contextOf(args: Args): AnyRequest {
  return args.at(-2) ?? {};
}

/** An object that all the fields of one operation share, and no other operation does. */
export function operationOf(args: Args): object {
  const { variableValues } = infoOf(args);
  if (typeof variableValues === 'object' && variableValues) return variableValues;
  throw new Error(`This GraphQL server gives resolvers no "info.variableValues", so charge: 'operation' cannot work.`);
}

/** Apollo's context has `req`, and that of Mercurius has `reply`. */
export function requestOf(args: Args): AnyRequest {
  const context = contextOf(args);
  const req = context.req ?? context.reply?.request;

  // Over graphql-ws, Nest's `req` is the socket's context. Guards put `user` on that or on the handshake, so we show both.
  const handshake = (req || context).extra?.request;
  return handshake ? Object.assign(Object.create(handshake), req) : req;
}

export function responseOf(args: Args): AnyRequest {
  const context = contextOf(args);
  return context.reply ?? context.res ?? context.req?.res;
}

export function originOfField(args: Args): Origin {
  const { req, reply, extra } = contextOf(args);
  const real = realRequestOf(req) ?? realRequestOf(reply?.request) ?? realRequestOf(extra?.request);
  return real ?? { ip: req?.ip };
}

export function hasPasswordArgument(args: Args): boolean {
  if (args.length < ARGUMENTS_OF_A_FIELD) return false;
  const [, fieldArguments] = args;
  const entries = Object.entries(fieldArguments ?? {});
  return entries.some(([name, value]) => isPasswordField(name, value) || containsPassword(value));
}

function containsPassword(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  const found = passwordSearches.get(value) ?? hasPasswordField(value);
  passwordSearches.set(value, found);
  return found;
}
