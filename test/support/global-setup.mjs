import { execFileSync } from 'node:child_process';
import { redisBinary } from './redis-binary.mjs';

export default function fetchRedisOnce() {
  const { command, env } = redisBinary();
  console.log(`\nNode ${process.version}, ${execFileSync(command, ['--version'], { env })}`);
}
