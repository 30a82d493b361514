import { findOrFetch } from './binaries.mjs';
import { runServer } from './server-process.mjs';

/** Runs nginx with `http` as its http block, which must listen on `port`. Gives the function that stops it. */
export function startNginx(http, port) {
  const binary = findOrFetch({ names: ['nginx'], packages: ['nginx'], path: 'usr/sbin/nginx' });
  const folders = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${name};`);
  const config = `daemon off; master_process off; pid pid; events {} http { access_log off; ${folders.join(' ')}\n${http} }`;
  return runServer(binary, ['-p', '.', '-c', 'nginx.conf', '-e', 'stderr'], { port, files: { 'nginx.conf': config } });
}
