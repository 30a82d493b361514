import { redisBinary } from '../support/redis-server.mjs';
import { kcatBinary } from './kafka.mjs';
import { mosquittoBinary } from './mosquitto.mjs';
import { natsBinary } from './nats.mjs';
import { rabbitBinary } from './rabbit.mjs';

export default function fetchServersOnce() {
  redisBinary();
  kcatBinary();
  mosquittoBinary();
  natsBinary();
  rabbitBinary();
}
