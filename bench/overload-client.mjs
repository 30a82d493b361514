import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** Like a proxy's client: it reuses an idle connection or opens one, and closes it on a timeout. */
export class Client {
  #idle = [];
  #port;
  #keepAlive;

  constructor(port, { keepAlive = true } = {}) {
    this.#port = port;
    this.#keepAlive = keepAlive;
  }

  /** Gives the status, or 0 after the timeout. */
  send({ route, isHigh, timeoutMs }) {
    return new Promise((resolve) => {
      const socket = this.#take();
      const timer = setTimeout(() => {
        socket.destroy();
        resolve(0);
      }, timeoutMs);
      socket.onAnswer = (status) => {
        clearTimeout(timer);
        socket.onAnswer = undefined;
        if (this.#keepAlive) this.#idle.push(socket);
        else socket.destroy();
        resolve(status);
      };
      socket.write(`GET /${route} HTTP/1.1\r\nHost: bench\r\nPriority: ${Number(isHigh)}\r\n\r\n`);
    });
  }

  /** An open loop: each request starts `at` its time, whether or not earlier ones have been answered. */
  async offer(requests) {
    const start = performance.now();
    const answers = [];
    for (const request of requests.toSorted((a, b) => a.at - b.at)) {
      while (request.at > performance.now() - start) await sleep(1);
      answers.push(this.send(request).then((status) => ({ ...request, status, endedAt: performance.now() - start })));
    }
    return Promise.all(answers);
  }

  close() {
    for (const socket of this.#idle) socket.destroy();
  }

  #take() {
    while (this.#idle.length > 0) {
      const socket = this.#idle.pop();
      if (!socket.destroyed) return socket;
    }
    const socket = connect({ port: this.#port, host: '127.0.0.1', noDelay: true });
    socket.on('error', () => {});
    return socket.on('data', (data) => socket.onAnswer?.(Number(data.latin1Slice(9, 12))));
  }
}
