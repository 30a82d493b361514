import type { ExecutionContext } from '@nestjs/common';
import type { Args } from '../nest.js';
import type { LimitedRequest } from '../request/limited-request.js';
import type { Route, Site } from '../request/route/route.js';
import type { Transport } from '../request/transport.js';

/**
 * How one app's handlers of one transport are found at boot.
 * A binding must provide the first four members. It adds the others only where it needs them.
 */
export interface Binding extends Partial<SpecialHandlers>, Partial<Hooks> {
  readonly transport: Transport;
  /** What `ExecutionContext.getType()` gives for its calls, such as `'rpc'`. */
  readonly contextType: string;
  /**
   * Whether its calls come through the HTTP app, as GraphQL's do. A gateway's and a microservice's do not.
   * Only there are Nest's global guards and filters sure to run. So only there do the module's `limits` apply, and
   * elsewhere we bind our guard and our filter to each handler's class.
   */
  readonly usesHttpApp: boolean;
  /** Whether this method is a handler of the transport. */
  handles(site: Site): boolean;

  readonly afterMiddleware?: AfterMiddleware;
}

/** For a transport where `handles` and `contextType` do not say all. */
interface SpecialHandlers {
  /** Whether other libraries run guards on their own handlers under our `contextType` too. */
  readonly sharesContextType: boolean;
  /** For a handler that a later binding handles too: whether this call is ours. */
  accepts(args: Args): boolean;
  /** Whether the handler pays only the limits on its own method. */
  standsAlone(site: Site): boolean;
}

/** The moments at which a binding can do work of its own, in the order in which they come. */
interface Hooks {
  /** Called for each route, before our guards and interceptors are bound to it. */
  bind(route: Route): void;
  /** Called once Nest has made every provider. */
  onInit(routes: readonly Route[]): void | Promise<void>;
  /** Called first for every call, also to a handler without limits. If it resolves to false, the call ends. */
  onCall(args: Args, route: Route | undefined): Promise<boolean> | void;
  /** Called when the app closes, after the waits have been ended. */
  onClose(): Promise<void>;
}

/** For calls that come over HTTP, where our middleware may have charged them already. Only such calls are shed. */
export interface AfterMiddleware {
  /** What has charged a call before any guard. */
  chargedEarlier(args: Args): readonly LimitedRequest[];
  /** Makes a request that charges only the limits that are left. */
  createRequest(route: Route, context: ExecutionContext): LimitedRequest;
}
