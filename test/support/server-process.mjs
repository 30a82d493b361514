import { spawn } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { until } from './net.mjs';

const accepts = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, '127.0.0.1');
    socket.on('connect', () => (socket.destroy(), resolve(true))).on('error', () => resolve(false));
  });

/** Runs a server in a new folder that holds `files`, and waits for its `port`. Gives the function that removes both. */
export async function runServer({ command, env }, args, { port, files = {}, withinMs }) {
  const cwd = mkdtempSync(join(tmpdir(), 'buckets-server-'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  const child = spawn(command, args, { cwd, env: { ...env, HOME: cwd } });
  let log = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text));
  child.on('error', (error) => (log += error));
  // Unlike 'exit', this also waits for the server's children, which share its pipes.
  const closed = new Promise((resolve) => child.on('close', resolve));
  const stop = async () => {
    child.kill('SIGKILL');
    await closed;
    rmSync(cwd, { recursive: true, force: true });
  };
  try {
    await until(() => {
      if (child.exitCode !== null || child.signalCode) throw new Error('It exited');
      return accepts(port);
    }, withinMs);
  } catch (cause) {
    await stop();
    throw new Error(`${basename(command)} did not start:\n${log}`, { cause });
  }
  return stop;
}
