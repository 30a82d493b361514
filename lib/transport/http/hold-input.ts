import type { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import type { AnyRequest } from '../../kinds/options.js';

/** How many checks keep each socket paused. */
const pauses = new WeakMap<Socket, number>();

/**
 * When a client hangs up, Node forgets its address, and throws away a body that nobody has read. Without our check, the
 * app would have got both in time. Returns a function to call when the check has ended, if it has paused the socket.
 */
export function holdInput(request: AnyRequest): (() => void) | undefined {
  const message: IncomingMessage | undefined = request?.raw ?? request;
  // An HTTP/2 socket carries other requests too, and a Lambda adapter has no real one.
  if (message?.httpVersionMajor !== 1 || !(message.socket instanceof Socket)) return undefined;
  // Node keeps the address once it has been read.
  void message.socket.remoteAddress;
  return hasUnreadBody(message) ? pause(message.socket) : undefined;
}

function hasUnreadBody({ headers, readableEnded }: IncomingMessage): boolean {
  return (headers['transfer-encoding'] !== undefined || Number(headers['content-length']) > 0) && !readableEnded;
}

function pause(socket: Socket): (() => void) | undefined {
  const others = pauses.get(socket) ?? 0;
  // Node has paused it, and resumes it when the app reads the body.
  if (others === 0 && socket.isPaused()) return undefined;
  pauses.set(socket, others + 1);
  socket.pause();

  const resume = (): void => {
    const left = pauses.get(socket)! - 1;
    pauses.set(socket, left);
    if (left === 0) socket.resume();
  };
  // Not at once: Node would then go on reading, even if the next check pauses the socket again in this turn.
  return () => void setImmediate(resume);
}
