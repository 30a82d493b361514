import type { EventEmitter } from 'node:events';
import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import type { Args } from '../../guard/nest.js';
import type { HttpResponse, Transport } from '../../guard/request/transport.js';
import { onClose } from '../on-close.js';
import { holdBackEnd } from './hold-back.js';
import { hasBasicAuthorization } from './real-request.js';

export const http: Transport = {
  hasGuards: true,
  copiesArgs: true,
  request: (args) => args[0],
  origin: (args) => args[0],
  mayCarryPassword: ([req]) => (req.method !== 'GET' && req.method !== 'HEAD') || hasBasicAuthorization(req),
  response: (args) => ifOpen(args[1]),
  scope: (args) => args[0],
  hasLeft,
  // Not the response's event: a pipelined request's response has no socket yet.
  onLeave: (args, listener) => onClose(connectionOf(args[0]), 'close', listener),

  onStatus(args, listener) {
    const response = rawOf(args[1]);
    const report = (): void => listener(response.statusCode);
    onHeaders(response, report);
    // Node writes no headers to a client that has left.
    onAnswer(response, report);
  },

  onOutcome: (args, listener) => onOutcome(args[0], args[1], listener),

  onEnd(args, listener) {
    if (hasLeft(args)) return void listener();
    const response = rawOf(args[1]);
    let pending: typeof listener | undefined = listener;
    const end = (): Promise<unknown> | void => {
      const call = pending;
      pending = undefined;
      stopListening?.();
      return call?.();
    };
    // A pipelined response has no socket yet, so it would not hear that close.
    const stopListening = response.socket ? undefined : http.onLeave(args, end);
    response.on('close', end);
    holdBackEnd(response, end);
  },
};

/** Calls the listener when the app ends the response, whether or not the client is still there. */
export function onAnswer(response: ServerResponse, listener: () => void): void {
  const end = response.end.bind(response) as (...args: Args) => ServerResponse;
  response.end = (...args: Args) => (listener(), end(...args));
}

export function onOutcome(request: Args[number], reply: HttpResponse, listener: (status?: number) => void): void {
  const response = rawOf(reply);
  const onClosed = (): void => {
    stopListening?.();
    response.off('close', onClosed);
    if (response.writableEnded) return listener(response.statusCode);
    onAnswer(response, () => listener(response.statusCode));
    listener();
  };
  // A pipelined response has no socket yet, so it would not hear that close.
  const stopListening = response.socket ? undefined : onClose(connectionOf(request), 'close', onClosed);
  if (response.writableEnded || request.socket?.destroyed) onClosed();
  else response.on('close', onClosed);
}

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
