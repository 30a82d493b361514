import { type ExecutionContext, HttpException, HttpStatus } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { Args } from '../../guard/nest.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { Route } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import { logError } from '../../limiter/logger.js';
import { Deferred } from '../deferred.js';
import { type Client, disconnect, hasDisconnected } from './client.js';

/** By client, and then by gateway. Several gateways can share one client. */
const connections = new WeakMap<Client, Map<object, Connection>>();

export function connectionTo(gateway: object, client: Client): Connection | undefined {
  return connections.get(client)?.get(gateway);
}

/** Resolves to whether all gateways have admitted the client. Undefined if none of them limits its connections. */
export function whenAdmitted(client: Client): Promise<boolean> | undefined {
  const byGateway = connections.get(client);
  if (!byGateway) return undefined;
  const verdicts = [...byGateway.values()].map(({ admitted }) => admitted.promise);
  return Promise.all(verdicts).then((all) => all.every(Boolean));
}

/**
 * One client's connection to one gateway that limits its connections.
 * The gateway's own `handleConnection` takes the place of the app's guards, because many apps find the user there.
 */
export class Connection {
  readonly admitted = new Deferred<boolean>();
  /** Whether the gateway's own `handleConnection` has been called. */
  hasReachedGateway = false;
  private readonly client: Client;
  private readonly request: LimitedRequest;

  constructor(
    runtime: Runtime,
    private readonly route: Route,
    private readonly gateway: object,
    args: Args,
  ) {
    [this.client] = args;
    const context = new ExecutionContextHost(args, route.host, route.handler as () => void);
    context.setType('ws');
    this.request = new LimitedRequest(runtime, route, context as ExecutionContext);
  }

  /** Checks the limits, and calls the gateway's own `handleConnection` if they allow it. */
  async open(callGateway: () => unknown): Promise<void> {
    const { client, request, admitted } = this;
    this.register();

    const passedFirstCheck = await this.disconnectIfRefused(request.checkBeforeGuards());
    if (!passedFirstCheck) return admitted.resolve(false);

    // If no limit needs the gateway's work, we end the checks now. A turn in a leaky bucket then comes before that
    // work, and the client's messages need not wait for it.
    const needsGateway = request.isPostponed;
    if (!needsGateway) {
      const passedSecondCheck = await this.disconnectIfRefused(request.checkAfterGuards());
      if (!passedSecondCheck) return admitted.resolve(false);
    }

    // The gateway's `handleDisconnect` may be past already, so the gateway would keep this client forever.
    if (hasDisconnected(client)) {
      request.reportStatus(HttpStatus.UNAUTHORIZED);
      return admitted.resolve(false);
    }

    this.hasReachedGateway = true;
    try {
      const result = callGateway();
      if (!needsGateway) admitted.resolve(true);
      await result;
    } catch (error) {
      request.reportStatus(HttpStatus.INTERNAL_SERVER_ERROR);
      admitted.resolve(!needsGateway);
      throw error;
    }

    // A gateway rejects a client by disconnecting it.
    if (hasDisconnected(client)) {
      admitted.resolve(!needsGateway);
      return request.reportStatus(HttpStatus.UNAUTHORIZED);
    }
    if (needsGateway) admitted.resolve(await this.disconnectIfRefused(request.checkAfterGuards()));
    request.reportStatus(HttpStatus.OK);
  }

  private register(): void {
    const byGateway = connections.get(this.client) ?? new Map<object, Connection>();
    byGateway.set(this.gateway, this);
    connections.set(this.client, byGateway);
  }

  /** Resolves to whether the check has passed. */
  private async disconnectIfRefused(check: boolean | Promise<boolean>): Promise<boolean> {
    try {
      return await check;
    } catch (error) {
      const refusal = error instanceof HttpException ? error : undefined;
      if (!refusal) logError(`${this.route.place}: a rate limit callback`, error);
      disconnect(this.client, refusal);
      return false;
    }
  }
}
