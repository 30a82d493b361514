import type { ExecutionContext } from '@nestjs/common';
import type { Args } from '../nest.js';
import type { LimitedRequest } from '../request/limited-request.js';
import type { Route, Site } from '../request/route.js';
import type { Transport } from '../request/transport.js';

/** How one app's handlers of one transport are found and hooked. */
export interface Binding {
  readonly transport: Transport;
  /** Nest's name for the type of its contexts. */
  readonly contextType: string;
  /** Whether other libraries run guards on their own handlers under that name too. */
  readonly sharesContextType?: boolean;
  /** Whether the module's `limits`, and Nest's global enhancers, are sure to apply. */
  readonly hasAppLimits: boolean;

  handles(site: Site): boolean;
  /** For a handler that a later binding handles too: whether this call is ours. */
  accepts?(args: Args): boolean;
  /** Whether the handler pays only the limits on its own method. */
  standsAlone?(site: Site): boolean;
  /** Called for each route, before our guards and interceptors are bound to it. */
  bind?(route: Route): void;
  /** Called once Nest has made every provider. */
  onInit?(routes: readonly Route[]): void | Promise<void>;
  /** Called when the app closes, after the waits have been ended. */
  onClose?(): Promise<void>;

  /** Called first for every call, also to a handler without limits. If it resolves to false, the call ends. */
  onCall?(args: Args, route: Route | undefined): Promise<boolean> | void;
  /** What has charged a call before any guard. Only the calls of a binding that has this are shed. */
  chargedEarlier?(args: Args): readonly LimitedRequest[];
  createRequest?(route: Route, context: ExecutionContext): LimitedRequest;
}
