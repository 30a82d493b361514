import { findOrFetch } from '../support/binaries.mjs';
import { freePort } from '../support/net.mjs';
import { runServer } from '../support/server-process.mjs';

export const mosquittoBinary = () =>
  findOrFetch({ names: ['mosquitto'], packages: ['mosquitto'], path: 'usr/sbin/mosquitto' });

export async function startMosquitto() {
  const port = await freePort();
  const files = { conf: `listener ${port} 127.0.0.1\nallow_anonymous true\n` };
  return { url: `mqtt://127.0.0.1:${port}`, stop: await runServer(mosquittoBinary(), ['-c', 'conf'], { port, files }) };
}
