import { credentials, loadPackageDefinition, Metadata } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { Transport } from '@nestjs/microservices';
import { cleanUp, compile, startApp } from './harness.js';
import { freePort } from './net.mjs';

const hybrid = (hybridOptions) => async (options, transport, metadata) => {
  const configure = (app) => (app.connectMicroservice(transport, hybridOptions), app.startAllMicroservices());
  return (await startApp(options, { ...metadata, configure })).app;
};

export async function standalone(options, transport, metadata): Promise<any> {
  const app = (await compile(options, metadata)).createNestMicroservice(transport);
  cleanUp(() => app.close());
  await app.listen();
  return app;
}

export const hybridApp = hybrid({});
export const inheritingApp = hybrid({ inheritAppConfig: true });

/** For `describe.each`: the ways to run a microservice. */
export const APP_KINDS: [string, typeof standalone][] = [
  ['a microservice', standalone],
  ['a hybrid app', hybridApp],
  ['a hybrid app with inheritAppConfig', inheritingApp],
];

export async function tcpTransport() {
  return { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } } as const;
}

const protoPath = 'test/support/grpc.proto';

export async function grpcTransport() {
  return { transport: Transport.GRPC, options: { package: 'shop', protoPath, url: `127.0.0.1:${await freePort()}` } };
}

/** A real client. The function returned calls a method of any shape, and resolves to its replies and its status. */
export function grpcClient({ options: { url } }, channelOptions = {}) {
  const { Shop } = loadPackageDefinition(loadSync(protoPath)).shop as any;
  const client = new Shop(url, credentials.createInsecure(), { 'grpc.enable_http_proxy': 0, ...channelOptions });
  cleanUp(() => client.close());
  return (method, texts = ['a'], { headers = {}, endsAfter, ...options }: any = {}) =>
    new Promise<{ code: number; replies: string[]; pushback?: string }>((resolve) => {
      const { requestStream, responseStream } = client[method];
      const replies: string[] = [];
      const onReply = (reply) => reply && replies.push(reply.text);
      const call = client[method](
        ...(requestStream ? [] : [{ text: texts[0] }]),
        Metadata.fromHttp2Headers(headers),
        options,
        ...(responseStream ? [] : [(_, reply) => onReply(reply)]),
      );
      call.on('data', onReply).on('error', () => {});
      call.on('status', ({ code, metadata }) =>
        setImmediate(() => resolve({ code, replies, pushback: metadata.get('grpc-retry-pushback-ms')[0] })),
      );
      if (!requestStream) return;
      for (const text of texts) call.write({ text });
      void Promise.resolve(endsAfter).then(() => call.end());
    });
}
