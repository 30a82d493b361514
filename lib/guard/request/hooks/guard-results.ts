// Outside HTTP, no response tells us that a guard has rejected a call, and Nest has no hook for it. So we wrap the
// method with which Nest runs guards. If Nest stops using that method, `onRejection` fails every such call.
import { HttpException, HttpStatus } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { type Args, unknownNest, wrapMethod } from '../../nest.js';

/** The places of the parameters of `GuardsConsumer.tryActivate`. */
const ARGS = 1;
const CONTEXT_TYPE = 4;

const LISTENERS = Symbol.for('nestjs-buckets:on-rejection');
type Listener = (status: number) => void;
type Watched = Args & { [LISTENERS]?: Listener[] };

const watchedTypes = new Set<string>();

export function watchGuards(contextType: string): void {
  watchedTypes.add(contextType);
  wrapMethod(GuardsConsumer, 'tryActivate', (_, parameters, runGuards) => {
    const isWatched = watchedTypes.has(parameters[CONTEXT_TYPE]);
    return isWatched ? reportRejection(parameters[ARGS], runGuards) : runGuards();
  });
}

/** Calls the listener if a guard rejects the call that has these arguments. */
export function onRejection(args: Watched, listener: Listener): void {
  if (!args[LISTENERS]) throw unknownNest('whether a guard has rejected this call');
  args[LISTENERS].push(listener);
}

async function reportRejection(args: Watched, runGuards: () => unknown): Promise<unknown> {
  const listeners: Listener[] = [];
  args[LISTENERS] = listeners;
  try {
    const hasPassed = await runGuards();
    if (!hasPassed) listeners.forEach((listener) => listener(HttpStatus.FORBIDDEN));
    return hasPassed;
  } catch (error) {
    listeners.forEach((listener) => listener(statusOfRejection(error)));
    throw error;
  }
}

function statusOfRejection(error: unknown): number {
  if (error instanceof HttpException) return error.getStatus();
  const { getError, extensions, statusCode } = Object(error);

  // `WsException` and `RpcException` have `getError`, and GraphQL's errors have `extensions`.
  // They may have no status, but a guard throws them on purpose.
  const isOnPurpose = getError || extensions;
  const assumed = isOnPurpose ? HttpStatus.UNAUTHORIZED : HttpStatus.INTERNAL_SERVER_ERROR;
  return statusCode ?? extensions?.http?.status ?? assumed;
}
