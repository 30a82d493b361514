import type { AnyRequest } from '../kinds/options.js';
import { connectionOf, ifOpen } from './http.js';
import { onClose } from './on-close.js';
import { hasBasicAuthorization, realRequestOf } from './origin.js';
import { GraphqlRefusal } from './refusal.js';
import type { Args, Transport } from './transport.js';

export const graphql: Transport = {
  hasAppLimits: true,
  request,
  origin(args) {
    const { req, reply, extra } = contextOf(args);
    return realRequestOf(req) ?? realRequestOf(reply?.request) ?? realRequestOf(extra?.request) ?? { ip: req?.ip };
  },
  mayCarryPassword: (args) => args.at(-1).operation?.operation === 'mutation' || hasBasicAuthorization(request(args)),
  response(args) {
    const context = contextOf(args);
    return ifOpen(context.reply ?? context.res ?? context.req?.res);
  },
  // `info` is made anew for each field and alias.
  scope: (args) => args.at(-1),
  hasLeft: (args) => request(args)?.socket?.destroyed === true,
  onLeave: (args, listener) => onClose(connectionOf(request(args)), 'close', listener),
  send(refusal) {
    throw new GraphqlRefusal(refusal);
  },
};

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

function request(args: Args): AnyRequest {
  const context = contextOf(args);
  const req = context.req ?? context.reply?.request;
  // Over graphql-ws, Nest's `req` is the socket's context. Guards put `user` on either, so we show both.
  const upgrade = req?.extra?.request ?? (req ? undefined : context.extra?.request);
  return upgrade ? Object.assign(Object.create(upgrade), req) : req;
}
