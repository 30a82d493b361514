// For each interface, a connection that sends `next()`: the name of a feature, a caller's key, and an input as JSON.
import { once } from 'node:events';
import { WebSocket } from 'ws';
import { socketCaller } from '../load.mjs';

const isDone = (answer) => answer.includes('done');

function post(path, key, body) {
  const headers = `Host: bench\r\nX-Key: ${key}\r\nContent-Type: application/json\r\nContent-Length: ${body.length}`;
  return `POST /${path} HTTP/1.1\r\n${headers}\r\n\r\n${body}`;
}

function socketCallerOf(encode) {
  return (port, next) => socketCaller(port, () => encode(next()), isDone);
}

const routeCaller = socketCallerOf(({ feature, key, input }) => post(feature, key, input));

export const CALLERS = {
  express: routeCaller,
  fastify: routeCaller,
  middleware: routeCaller,

  graphql: socketCallerOf(({ feature, key, input }) => {
    const query = `query($input: Input) { ${feature}(input: $input) }`;
    return post('graphql', key, `{"query":"${query}","variables":{"input":${input}}}`);
  }),

  events: socketCallerOf(({ feature, key, input }) => {
    const packet = `{"pattern":"${feature}","data":{"key":"${key}","input":${input}}}`;
    return `${packet.length}#${packet}`;
  }),

  async gateway(port, next) {
    const socket = new WebSocket(`ws://127.0.0.1:${port}`);
    await once(socket, 'open');
    async function decide() {
      const { feature, key, input } = next();
      socket.send(`{"event":"${feature}","data":{"key":"${key}","input":${input}}}`);
      const [answer] = await once(socket, 'message');
      return answer;
    }
    return { decide, allowed: isDone, close: () => socket.terminate() };
  },
};
