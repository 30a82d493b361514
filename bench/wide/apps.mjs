// For each interface, an app with one handler for each feature. All of them are behind a guard that sets `user`.
import 'reflect-metadata';
import { Controller, Module, Post, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { Ctx, EventPattern, Transport } from '@nestjs/microservices';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import * as buckets from 'nestjs-buckets';
import { FEATURES } from './cases.mjs';

const HOST = '127.0.0.1';
const QUIET = { logger: ['error'] };
const keyInHeader = (req) => req.headers['x-key'];
const keyInMessage = (_, ctx) => ctx.execution.switchToWs().getData().key;
const keyInPayload = (payload) => payload.key;
const contextFirst = (target, method) => Ctx()(target, method, 0);

function optionsOf(feature, { size }, key) {
  const { options } = FEATURES[feature];
  const count = options ? size.limits : 0;
  return Array.from({ length: count }, (_, i) => ({ name: `${feature}${i}`, ...options(key) }));
}

export function limitsOf(feature, settings, key) {
  return optionsOf(feature, settings, key).map((options) => buckets[FEATURES[feature].kind](options));
}

/** The decorator of `tokenBucket` is `TokenBucket`, and so on. */
function decoratorsOf(feature, settings, key) {
  const name = FEATURES[feature].kind?.replace(/^./, (letter) => letter.toUpperCase());
  return optionsOf(feature, settings, key).map((options) => buckets[name](options));
}

function authGuard(requestOf, key) {
  return UseGuards({
    canActivate(execution) {
      const req = requestOf(execution.getArgs());
      // A gateway's client keeps its user from one message to the next.
      req.user ??= { id: key(req, { execution }) };
      return true;
    },
  });
}

/** A class with a method for each feature. */
function hostOf({ features }, classDecorators, decoratorsFor, handle = () => 'done') {
  class Host {}
  for (const feature of features) {
    // Nest knows a handler by its function and by that function's name.
    const value = Object.defineProperty((...args) => handle(...args), 'name', { value: feature });
    const descriptor = Reflect.decorate(decoratorsFor(feature), Host.prototype, feature, {
      value,
      writable: true,
      configurable: true,
    });
    Object.defineProperty(Host.prototype, feature, descriptor);
  }
  return Reflect.decorate(classDecorators, Host);
}

export function moduleOf({ redisPort }, { imports = [], ...metadata } = {}) {
  class App {}
  const limiter = buckets.RateLimitModule.forRoot({ redis: { host: HOST, port: redisPort } });
  Module({ ...metadata, imports: [limiter, ...imports] })(App);
  return App;
}

async function listen(app) {
  await app.listen(0, HOST);
  return { app, port: app.getHttpServer().address().port };
}

function controllerOf(settings, limitsFor) {
  const guard = authGuard(([req]) => req, keyInHeader);
  return hostOf(settings, [Controller(), guard], (feature) => [Post(feature), ...limitsFor(feature)]);
}

async function guardedRoutes(settings, adapter) {
  const controller = controllerOf(settings, (feature) => decoratorsOf(feature, settings, keyInHeader));
  return listen(await NestFactory.create(moduleOf(settings, { controllers: [controller] }), adapter, QUIET));
}

export const APPS = {
  express: (settings) => guardedRoutes(settings, new ExpressAdapter()),
  fastify: (settings) => guardedRoutes(settings, new FastifyAdapter()),

  async middleware(settings) {
    const module = moduleOf(settings, { controllers: [controllerOf(settings, () => [])] });
    const app = await NestFactory.create(module, new ExpressAdapter(), QUIET);
    const limiter = app.get(buckets.RateLimitService);
    for (const feature of settings.features) {
      const limits = limitsOf(feature, settings, keyInHeader);
      if (limits.length > 0) app.use(`/${feature}`, limiter.middleware(...limits));
    }
    return listen(app);
  },

  async graphql(settings) {
    const guard = authGuard(([, , context]) => context.req, keyInHeader);
    const decoratorsFor = (feature) => [Query(feature), ...decoratorsOf(feature, settings, keyInHeader)];
    const resolver = hostOf(settings, [Resolver(), guard], decoratorsFor);
    const fields = settings.features.map((feature) => `${feature}(input: Input): String`);
    const typeDefs = `scalar Input type Query { ${fields.join(' ')} }`;
    const imports = [GraphQLModule.forRoot({ driver: MercuriusDriver, typeDefs })];
    const module = moduleOf(settings, { imports, providers: [resolver] });
    return listen(await NestFactory.create(module, new FastifyAdapter(), QUIET));
  },

  async gateway(settings) {
    const guard = authGuard(([client]) => client, keyInMessage);
    const decoratorsFor = (feature) => [SubscribeMessage(feature), ...decoratorsOf(feature, settings, keyInMessage)];
    const gateway = hostOf(settings, [WebSocketGateway(), guard], decoratorsFor);
    const app = await NestFactory.create(moduleOf(settings, { providers: [gateway] }), new FastifyAdapter(), QUIET);
    return listen(app.useWebSocketAdapter(new WsAdapter(app)));
  },

  async events(settings) {
    const guard = authGuard(([payload]) => payload, keyInPayload);
    const decoratorsFor = (feature) => [
      EventPattern(feature),
      contextFirst,
      ...decoratorsOf(feature, settings, keyInPayload),
    ];
    // An event has no answer, so the handler tells the sender when to send the next.
    const handle = (context) => context.getSocketRef().sendMessage('done');
    const controller = hostOf(settings, [Controller(), guard], decoratorsFor, handle);
    const options = { ...QUIET, transport: Transport.TCP, options: { host: HOST, port: settings.freePort } };
    const app = await NestFactory.createMicroservice(moduleOf(settings, { controllers: [controller] }), options);
    await app.listen();
    return { app, port: settings.freePort };
  },
};
