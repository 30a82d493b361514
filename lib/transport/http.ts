import type { EventEmitter } from 'node:events';
import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { onClose } from './on-close.js';
import type { Args, HttpResponse, Transport } from './transport.js';

export const http: Transport = {
  hasAppLimits: true,
  request: (args) => args[0],
  origin: (args) => args[0],
  response: (args) => ifOpen(args[1]),
  scope: (args) => args[0],
  hasLeft,
  // Not the response's event: a pipelined request's response has no socket yet.
  onLeave: (args, listener) => onClose(connectionOf(args[0]), 'close', listener),

  onStatus(args, listener) {
    const response = rawOf(args[1]);
    onHeaders(response, () => void (hasLeft(args) || listener(response.statusCode)));
  },

  onEnd(args, listener) {
    if (hasLeft(args)) return listener();
    const end = (): void => {
      for (const stop of stops.splice(0)) stop();
      listener();
    };
    const stops = [onClose(rawOf(args[1]), 'close', end), http.onLeave(args, end)];
  },
};

/** The response, if it can still take headers. */
export function ifOpen(response: HttpResponse | undefined): HttpResponse | undefined {
  return typeof response?.header === 'function' && !rawOf(response).headersSent ? response : undefined;
}

export function rawOf(response: HttpResponse): ServerResponse {
  return response.raw ?? (response as unknown as ServerResponse);
}

/** In HTTP/2, a client leaves one request by closing its stream. */
export function connectionOf(request: Args[number]): (EventEmitter & { destroyed: boolean }) | undefined {
  return (request?.raw ?? request)?.stream?.session ? (request.raw ?? request).stream : request?.socket;
}

function hasLeft([request]: Args): boolean {
  return request.socket?.destroyed === true;
}
