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
  if (!owner) return;
  const factory = owner[name];
  if (typeof factory !== 'function' || wrappers.has(factory)) return;

  owner[name] = async function (this: unknown, ...args) {
    const context: AnyRequest = await factory.apply(this, args);
    linkIfBuilt(context?.req, args);
    return context;
  };
  wrappers.add(owner[name]);
}

/** If the app has built `req` itself, the real request is among the arguments of its factory. */
function linkIfBuilt(req: unknown, factoryArgs: Args): void {
  if (typeof req !== 'object' || req === null || realRequestOf(req)) return;
  const candidates = factoryArgs.map((arg) => arg?.req ?? arg?.request ?? arg);
  const real = candidates.map(realRequestOf).find(Boolean);
  if (real) linkToRealRequest(req, real);
}
