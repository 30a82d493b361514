import type { AnyRequest } from '../limit.js';
import { ifOpen } from './http.js';
import { toRefusal } from './refusal.js';
import type { Args, Transport } from './transport.js';

export const graphql: Transport = {
  hasAppLimits: true,
  request,
  origin: request,
  response(args) {
    const context = contextOf(args);
    return ifOpen(context.reply ?? context.res ?? context.req?.res);
  },
  // `info` is made anew for each field and alias.
  scope: (args) => args.at(-1),
  refusal: toRefusal,
};

/** It is next to last: a reference resolver gets no field arguments. */
function contextOf(args: Args): AnyRequest {
  return args.at(-2) ?? {};
}

function request(args: Args): AnyRequest {
  const context = contextOf(args);
  const req = context.req ?? context.reply?.request;
  // Over graphql-ws, Nest's `req` is the socket's context. Guards put `user` on either, so show both.
  const upgrade = req?.extra?.request ?? (req ? undefined : context.extra?.request);
  return upgrade ? Object.assign(Object.create(upgrade), req) : req;
}
