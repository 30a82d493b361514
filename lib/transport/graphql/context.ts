import type { Args } from '../../guard/nest.js';
import type { AnyRequest } from '../../kinds/options.js';
import { linkToRealRequest, realRequestOf } from '../http/real-request.js';

type Factory = (...args: Args) => unknown;

const wrappers = new WeakSet<Factory>();

/**
 * Over a socket, many apps build `req` from the client's connection parameters, and the context then has no way back to
 * the handshake. So we wrap the functions that make the context, in the options of `GraphQLModule`.
 */
export function watchContexts(options: AnyRequest): void {
  wrapFactory(options, 'context');
  wrapFactory(options.subscriptions?.['graphql-ws'], 'context');
  wrapFactory(options.subscriptions?.['subscriptions-transport-ws'], 'onConnect');
}

function wrapFactory(owner: Record<string, Factory> | undefined, name: string): void {
  const factory = owner?.[name];
  if (typeof factory !== 'function' || wrappers.has(factory)) return;
  owner![name] = async function (this: unknown, ...args) {
    const context: AnyRequest = await factory.apply(this, args);
    if (typeof context?.req !== 'object' || !context.req || realRequestOf(context.req)) return context;
    const real = args.map((arg) => realRequestOf(arg?.req ?? arg?.request ?? arg)).find(Boolean);
    if (real) linkToRealRequest(context.req, real);
    return context;
  };
  wrappers.add(owner![name]);
}
