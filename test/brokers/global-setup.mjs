import { redisBinary } from '../support/redis-server.mjs';
import { natsBinary } from './nats.mjs';
import { rabbitBinary } from './rabbit.mjs';

export default function fetchServersOnce() {
  redisBinary();
  natsBinary();
  rabbitBinary();
}
