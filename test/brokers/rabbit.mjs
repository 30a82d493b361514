import { readdirSync, renameSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { findOrFetch } from '../support/binaries.mjs';
import { freePort } from '../support/net.mjs';
import { runServer } from '../support/server-process.mjs';

const SCRIPT = 'usr/lib/rabbitmq/bin/rabbitmq-server';
// Erlang finds its libraries under one root, so they are all fetched, even those that the system has.
const ERLANG =
  'base asn1 crypto eldap inets mnesia os-mon parsetools public-key runtime-tools ssl syntax-tools tools xmerl';

export function rabbitBinary() {
  const packages = ['rabbitmq-server', ...ERLANG.split(' ').map((name) => `erlang-${name}`)];
  const { root, command, env } = findOrFetch({ names: ['rabbitmq-server'], packages, path: SCRIPT });
  // Debian's copy on PATH is a wrapper that insists on the system's user and folders.
  if (!root) return { command: command === '/usr/sbin/rabbitmq-server' ? `/${SCRIPT}` : command, env };

  // Debian's `erl` is a script with /usr/lib/erlang written into it. `dyn_erl` does the same from wherever it lies.
  const erlang = join(root, 'usr/lib/erlang');
  const bin = join(
    erlang,
    readdirSync(erlang).find((name) => name.startsWith('erts-')),
    'bin',
  );
  if (readdirSync(bin).includes('dyn_erl')) renameSync(join(bin, 'dyn_erl'), join(bin, 'erl'));
  return { command, env: { ...env, PATH: bin + delimiter + env.PATH } };
}

/** Takes several seconds, so share one between the tests of a file. */
export async function startRabbit(consumerTimeoutMs = 1_800_000) {
  const [port, epmdPort, distributionPort] = await Promise.all([freePort(), freePort(), freePort()]);
  const binary = rabbitBinary();
  const env = {
    ...binary.env,
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: String(epmdPort),
    RABBITMQ_NODENAME: 'rabbit@localhost',
    RABBITMQ_DIST_PORT: String(distributionPort),
    RABBITMQ_CONF_ENV_FILE: 'rabbitmq-env.conf',
    RABBITMQ_CONFIG_FILE: 'rabbitmq.conf',
    RABBITMQ_ADVANCED_CONFIG_FILE: 'advanced.config',
    RABBITMQ_ENABLED_PLUGINS_FILE: 'enabled_plugins',
    RABBITMQ_MNESIA_BASE: 'data',
    RABBITMQ_LOG_BASE: 'log',
    RABBITMQ_LOGS: '-',
    // Makes the script exec Erlang, so that our child is the server itself.
    RABBITMQ_ALLOW_INPUT: 'true',
    // Also read by the short-lived node that RabbitMQ starts first. +Bd lets Ctrl-C end them.
    ERL_FLAGS:
      '+Bd -noinput -rabbit channel_tick_interval 500 -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}',
  };
  // Left to itself, Erlang starts epmd as a daemon that outlives it.
  const stopEpmd = await runServer({ command: 'epmd', env }, [], { port: epmdPort });
  try {
    const files = { 'rabbitmq.conf': `listeners.tcp.1 = 127.0.0.1:${port}\nconsumer_timeout = ${consumerTimeoutMs}\n` };
    const stopRabbit = await runServer({ ...binary, env }, [], { port, files, withinMs: 90_000 });
    return { url: `amqp://127.0.0.1:${port}`, stop: () => stopRabbit().then(stopEpmd) };
  } catch (error) {
    await stopEpmd();
    throw error;
  }
}
