import type { ExecutionContext } from '@nestjs/common';
import { InvalidInputException } from '../../guard/request/callbacks.js';
import { LimitedRequest } from '../../guard/request/limited-request.js';
import type { RouteLimit } from '../../guard/request/route-limit.js';
import type { Route } from '../../guard/request/route.js';
import type { Runtime } from '../../guard/request/runtime.js';
import type { Ending } from '../../guard/request/transport.js';
import { withoutStack } from '../../guard/request/without-stack.js';
import { RateLimitException, unlisted } from '../../limiter/rate-limit.exception.js';
import { httpEnding } from '../http/transport.js';
import { graphql, operationOf } from './transport.js';

/** Mutations run one after another, so an operation keeps its slots until its response has ended. */
const ending: Ending = {
  ...httpEnding,
  onEnd: (args, listener) => httpEnding.onEnd([graphql.request(args), graphql.response(args)], listener),
};

/** The limits with `charge: 'operation'`. The first field that has one checks it, and the others share the answer. */
class Operation extends LimitedRequest {
  private early: boolean | Promise<boolean> | undefined;
  private late: boolean | Promise<boolean> | undefined;

  override checkEarly(): boolean | Promise<boolean> {
    return (this.early ??= super.checkEarly());
  }

  override checkLate(): boolean | Promise<boolean> {
    return (this.late ??= super.checkLate());
  }
}

/** A GraphQL field that shares some of its limits with the other fields of its operation. */
class Field extends LimitedRequest {
  private get operations(): LimitedRequest[] {
    return this.parents.filter((parent) => parent instanceof Operation);
  }

  override async checkEarly(): Promise<boolean> {
    for (const operation of this.operations) if (!(await shareOf(operation.checkEarly()))) return false;
    return super.checkEarly();
  }

  override async checkLate(): Promise<boolean> {
    for (const operation of this.operations) if (!(await shareOf(operation.checkLate()))) return false;
    return super.checkLate();
  }

  override conclude(status?: number): void {
    for (const operation of this.operations) operation.conclude(status);
    super.conclude(status);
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
