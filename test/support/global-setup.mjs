import { execFileSync } from 'node:child_process';
import { redisBinary } from './redis-server.mjs';
import { twemproxyBinary } from './twemproxy.mjs';

export default function fetchServersOnce() {
  twemproxyBinary();
  const { command, env } = redisBinary();
  console.log(`\nNode ${process.version}, ${execFileSync(command, ['--version'], { env })}`);
}
