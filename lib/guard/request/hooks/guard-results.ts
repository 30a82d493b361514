// Outside HTTP, no response tells us that a guard has rejected a call, and Nest has no hook for it. So we wrap the
// method with which Nest runs guards. If Nest stops using it, `onRejection` fails every such call.
import { HttpException } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { type Args, unknownNest, wrapMethod } from '../../nest.js';

const LISTENERS = Symbol.for('nestjs-buckets:on-rejection');
type Listener = (status: number) => void;
type Watched = Args & { [LISTENERS]?: Listener[] };

const watchedTypes = new Set<string>();

export function watchGuards(contextType: string): void {
  watchedTypes.add(contextType);
  wrapMethod(GuardsConsumer, 'tryActivate', (_, [, args, , , type], runGuards) =>
    watchedTypes.has(type) ? reportRejection(args, runGuards) : runGuards(),
  );
}

/** Calls the listener if a guard rejects the call that has these arguments. */
export function onRejection(args: Watched, listener: Listener): void {
  if (!args[LISTENERS]) throw unknownNest('whether a guard has rejected this call');
  args[LISTENERS].push(listener);
}

async function reportRejection(args: Watched, runGuards: () => unknown): Promise<unknown> {
  const listeners: Listener[] = (args[LISTENERS] = []);
  try {
    const hasPassed = await runGuards();
    if (!hasPassed) listeners.forEach((listener) => listener(403));
    return hasPassed;
  } catch (error) {
    listeners.forEach((listener) => listener(statusOfRejection(error)));
    throw error;
  }
}

/** `WsException`, `RpcException` and GraphQL's errors have no status, but a guard throws them on purpose. */
function statusOfRejection(error: unknown): number {
  if (error instanceof HttpException) return error.getStatus();
  const { getError, extensions, statusCode } = Object(error);
  return statusCode ?? extensions?.http?.status ?? (getError || extensions ? 401 : 500);
}
