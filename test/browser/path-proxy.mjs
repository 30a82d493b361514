import { once } from 'node:events';
import { createServer, request } from 'node:http';

/** Serves at `from` what the servers have at `to`, and takes them in turn. It passes on the Host header. */
export async function startPathProxy(from, to, servers) {
  let turn = 0;
  const proxy = createServer((req, res) => {
    if (!req.url.startsWith(from)) return res.writeHead(404).end();
    const url = servers[turn++ % servers.length] + to + req.url.slice(from.length);
    const upstream = request(url, { method: req.method, headers: req.headers }, (answer) =>
      answer.pipe(res.writeHead(answer.statusCode, answer.headers)),
    );
    req.pipe(upstream).on('error', () => res.destroy());
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  return { port: proxy.address().port, stop: () => proxy.close().closeAllConnections() };
}
