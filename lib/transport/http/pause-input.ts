import type { IncomingMessage } from 'node:http';
import { Socket } from 'node:net';
import type { AnyRequest } from '../../kinds/options.js';
import { type Resume, sharePause } from '../pause.js';
import { rawOf } from './request.js';

/**
 * When a client hangs up, Node forgets its address, and throws away a body that nobody has read. Without our check, the
 * app would have got both in time. So we read the address now, and pause a socket whose body is unread.
 * If we pause it, we return a function to call when the check has ended.
 */
export function pauseInput(request: AnyRequest): (() => void) | undefined {
  const message: IncomingMessage | undefined = rawOf(request);
  // An HTTP/2 socket carries other requests too, and a Lambda adapter has no real one.
  if (message?.httpVersionMajor !== 1 || !(message.socket instanceof Socket)) return undefined;

  const { socket } = message;
  // Node keeps the address once it has been read.
  void socket.remoteAddress;
  return hasUnreadBody(message) ? sharePause(socket, () => pause(socket)) : undefined;
}

export function hasUnreadBody({ headers, readableEnded }: IncomingMessage): boolean {
  const hasBody = headers['transfer-encoding'] !== undefined || Number(headers['content-length']) > 0;
  return hasBody && !readableEnded;
}

function pause(socket: Socket): Resume {
  // Node resumes the socket by itself when it has parsed the whole request.
  socket.on('resume', stayPaused);
  socket.pause();
  return () => {
    socket.off('resume', stayPaused);
    socket.resume();
  };
}

function stayPaused(this: Socket): void {
  this.pause();
}
