import { ServerResponse } from 'node:http';
import type { Args } from '../../guard/nest.js';

function stayCorked(): void {}

/**
 * Calls the listener when the app ends the response, and sends the last bytes only once that has finished. To put off
 * `end` itself would make the app think that it has not answered yet.
 */
export function holdBackEnd(response: ServerResponse, listener: () => Promise<unknown> | void): void {
  // An HTTP/2 socket carries other responses too.
  if (!(response instanceof ServerResponse)) return;
  const end = response.end as (...args: Args) => ServerResponse;
  response.end = (...args: Args): ServerResponse => {
    const { socket } = response;
    if (!socket || response.writableEnded) return end.apply(response, args);
    const flush = (): void => {
      socket.uncork = Object.getPrototypeOf(socket).uncork;
      for (let corks = socket.writableCorked; corks > 0; corks--) socket.uncork();
    };
    socket.cork();
    // Node's `end` uncorks the socket, whoever has corked it.
    socket.uncork = stayCorked;
    try {
      return end.apply(response, args);
    } finally {
      void Promise.resolve(listener()).then(flush);
    }
  };
}
