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

/** Mutations run one after another, so an operation keeps its slots until its response has ended. */
const ending: Ending = {
  ...httpEnding,
  onEnd: (args, listener) => httpEnding.onEnd([graphql.request(args), graphql.response(args)], listener),
};

/** The limits with `charge: 'operation'`. The first field that has one checks it, and the others share the answer. */
class Operation extends LimitedRequest {
  private early: boolean | Promise<boolean> | undefined;
  private late: boolean | Promise<boolean> | undefined;

  override checkBeforeGuards(): boolean | Promise<boolean> {
    return (this.early ??= super.checkBeforeGuards());
  }

  override checkAfterGuards(): boolean | Promise<boolean> {
    return (this.late ??= super.checkAfterGuards());
  }
}

/** A GraphQL field that shares some of its limits with the other fields of its operation. */
class Field extends LimitedRequest {
  private get operations(): LimitedRequest[] {
    return this.parents.filter((parent) => parent instanceof Operation);
  }

  override async checkBeforeGuards(): Promise<boolean> {
    for (const operation of this.operations) if (!(await shareOf(operation.checkBeforeGuards()))) return false;
    return super.checkBeforeGuards();
  }

  override async checkAfterGuards(): Promise<boolean> {
    for (const operation of this.operations) if (!(await shareOf(operation.checkAfterGuards()))) return false;
    return super.checkAfterGuards();
  }

  override reportStatus(status?: number): void {
    for (const operation of this.operations) operation.reportStatus(status);
    super.reportStatus(status);
  }
}

/** The app's filters run for each field, and may change the exception. So each field gets one of its own. */
async function shareOf(check: boolean | Promise<boolean>): Promise<boolean> {
  try {
    return await check;
  } catch (error) {
    if (error instanceof RateLimitException)
      throw withoutStack(() => unlisted(new RateLimitException({ ...error.decision })));
    throw error instanceof InvalidInputException ? new InvalidInputException(error.message) : error;
  }
}

/** The first field would set the price of all the others, and the client chooses which is first. */
export function checkOperationCosts(routes: readonly Route[]): void {
  const firstByTag = new Map<string, RouteLimit>();
  const costOf = ({ cost }: RouteLimit): unknown => (typeof cost === 'number' ? cost : 'a callback');
  for (const limit of routes.flatMap(({ limits }) => limits).filter(({ perOperation }) => perOperation)) {
    const first = firstByTag.get(limit.rule.tag) ?? limit;
    firstByTag.set(limit.rule.tag, first);
    if (costOf(limit) === costOf(first)) continue;
    throw new TypeError(
      `${limit.place}: "cost" is ${costOf(limit)}, but it is ${costOf(first)} for the same limit in ${first.place}. ` +
        `With "charge: 'operation'" there is one charge, so give both the same cost, or leave "charge" out.`,
    );
  }
}

/** By operation, and then by a limit's tag. */
const operations = new WeakMap<object, Map<string, Operation>>();

export function fieldOfOperation(
  runtime: Runtime,
  route: Route,
  context: ExecutionContext,
  limits: Route['limits'],
  earlier: readonly LimitedRequest[],
): LimitedRequest {
  const args = context.getArgs();
  const known = operations.get(operationOf(args)) ?? new Map<string, Operation>();
  operations.set(operationOf(args), known);
  const shared = limits.filter(({ perOperation }) => perOperation);
  const fresh = shared.filter(({ rule }) => !known.has(rule.tag));
  if (fresh.length > 0) {
    const transport = graphql.response(args) ? { ...route.transport, ending } : route.transport;
    const operation = new Operation(runtime, { ...route, transport }, context, fresh);
    operation.reservation.isShared = true;
    for (const { rule } of fresh) known.set(rule.tag, operation);
  }
  const parents = new Set(shared.map(({ rule }) => known.get(rule.tag)!));
  return new Field(
    runtime,
    route,
    context,
    limits.filter(({ perOperation }) => !perOperation),
    [...earlier, ...parents],
  );
}
