import type { ServerResponse } from 'node:http';
import type { HttpResponse, Transport } from './transport.js';

export const http: Transport = {
  hasAppLimits: true,
  request: (args) => args[0],
  origin: (args) => args[0],
  response: (args) => ifOpen(args[1]),
  scope: (args) => args[0],
  refusal: (exception) => exception,

  onStatus(args, listener) {
    const response = rawOf(args[1]);
    let left = false;
    response.once('close', () => (left = true));
    // HTTP/2 also says 'finish' when the client cancels, with the status still at its default.
    response.once('finish', () => !left && response.headersSent && listener(response.statusCode));
  },
};

/** The response, if it can still take headers. */
export function ifOpen(response: HttpResponse | undefined): HttpResponse | undefined {
  return typeof response?.header === 'function' && !rawOf(response).headersSent ? response : undefined;
}

function rawOf(response: HttpResponse): ServerResponse {
  return response.raw ?? (response as unknown as ServerResponse);
}
