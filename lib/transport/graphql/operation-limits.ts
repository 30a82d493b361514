// A limit with `charge: 'operation'` is charged once for a whole GraphQL operation, however many of its fields have it.
// The first such field checks it, and the others share the answer.
import type { ExecutionContext } from '@nestjs/common';
import { InvalidInputException } from '../../guard/request/callbacks/invalid-input.exception.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { RouteLimit } from '../../guard/request/route/route-limit.js';
import type { Route } from '../../guard/request/route/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import type { Ending } from '../../guard/request/transport.js';
import { withoutStack } from '../../guard/request/response/without-stack.js';
import { RateLimitException, unlisted } from '../../limiter/rate-limit.exception.js';
import { httpEnding } from '../http/transport.js';
import { operationOf } from './arguments.js';
import { graphql } from './transport.js';

type Check = boolean | Promise<boolean>;

/** By GraphQL operation, and then by a limit's tag. */
const operationRequests = new WeakMap<object, Map<string, OperationRequest>>();

/** Mutations run one after another, so an operation keeps its slots until its response has ended. */
const endOfResponse: Ending = {
  ...httpEnding,
  onEnd: (args, listener) => httpEnding.onEnd([graphql.request(args), graphql.response(args)], listener),
};

/**
 * @param limits Those of the route that have yet to be charged.
 * @param earlier What has charged the others.
 */
export function createFieldRequest(
  runtime: Runtime,
  route: Route,
  context: ExecutionContext,
  limits: readonly RouteLimit[],
  earlier: readonly LimitedRequest[],
): LimitedRequest {
  const ownLimits = limits.filter(({ perOperation }) => !perOperation);
  const sharedLimits = limits.filter(({ perOperation }) => perOperation);

  const operation = operationOf(context.getArgs());
  const requestByTag = operationRequests.get(operation) ?? new Map<string, OperationRequest>();
  operationRequests.set(operation, requestByTag);

  const newLimits = sharedLimits.filter(({ rule }) => !requestByTag.has(rule.tag));
  if (newLimits.length > 0) {
    const request = new OperationRequest(runtime, route, context, newLimits);
    for (const { rule } of newLimits) requestByTag.set(rule.tag, request);
  }

  const sharedRequests = new Set(sharedLimits.map(({ rule }) => requestByTag.get(rule.tag)!));
  return new FieldRequest(runtime, route, context, ownLimits, [...earlier, ...sharedRequests]);
}

/** Charges some limits for a whole operation. Each of its checks runs once, however many fields ask for it. */
class OperationRequest extends LimitedRequest {
  private firstCheck: Check | undefined;
  private secondCheck: Check | undefined;

  constructor(runtime: Runtime, route: Route, context: ExecutionContext, limits: readonly RouteLimit[]) {
    const hasResponse = graphql.response(context.getArgs()) !== undefined;
    const transport = hasResponse ? { ...route.transport, ending: endOfResponse } : route.transport;
    super(runtime, { ...route, transport }, context, limits);
    this.reservation.isShared = true;
  }

  override checkBeforeGuards(): Check {
    this.firstCheck ??= super.checkBeforeGuards();
    return this.firstCheck;
  }

  override checkAfterGuards(): Check {
    this.secondCheck ??= super.checkAfterGuards();
    return this.secondCheck;
  }
}

/** A field that must pass the limits of its operation, and then its own. */
class FieldRequest extends LimitedRequest {
  private get operationRequests(): LimitedRequest[] {
    return this.parents.filter((parent) => parent instanceof OperationRequest);
  }

  override async checkBeforeGuards(): Promise<boolean> {
    for (const request of this.operationRequests) {
      const hasPassed = await withOwnException(request.checkBeforeGuards());
      if (!hasPassed) return false;
    }
    return super.checkBeforeGuards();
  }

  override async checkAfterGuards(): Promise<boolean> {
    for (const request of this.operationRequests) {
      const hasPassed = await withOwnException(request.checkAfterGuards());
      if (!hasPassed) return false;
    }
    return super.checkAfterGuards();
  }

  override reportStatus(status?: number): void {
    for (const request of this.operationRequests) request.reportStatus(status);
    super.reportStatus(status);
  }
}

/** The app's filters run for each field, and may change the exception. So each field gets a copy of its own. */
async function withOwnException(sharedCheck: Check): Promise<boolean> {
  try {
    return await sharedCheck;
  } catch (error) {
    if (error instanceof RateLimitException) {
      throw withoutStack(() => unlisted(new RateLimitException({ ...error.decision })));
    }
    if (error instanceof InvalidInputException) throw new InvalidInputException(error.message);
    throw error;
  }
}
