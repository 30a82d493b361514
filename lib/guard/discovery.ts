import type { Type } from '@nestjs/common';
import { METHOD_METADATA, MODULE_PATH, PATH_METADATA } from '@nestjs/common/constants.js';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import { events } from '../transport/events.js';
import { graphql } from '../transport/graphql.js';
import { grpc } from '../transport/grpc.js';
import { http } from '../transport/http.js';
import { rpc } from '../transport/rpc.js';
import type { Transport } from '../transport/transport.js';
import type { ContextType } from '../transport/transports.js';
import { ws } from '../transport/ws.js';

/** A class of the app that may have handlers. */
export interface Host {
  readonly type: Type;
  /** The same in every process, and different for two classes of one name. */
  readonly identity: string;
  readonly isController: boolean;
}

export interface Method {
  readonly name: string;
  readonly handler: object;
}

// Copied, because the packages that define these keys are optional. If one changes, routes.ts throws.
const FIELD_MARKS = ['graphql:resolve_property', 'graphql:resolve_reference'];
const MARKS: Record<ContextType, string[]> = {
  http: [METHOD_METADATA],
  graphql: ['graphql:resolver_type', ...FIELD_MARKS],
  ws: ['websockets:message_mapping'],
  rpc: ['microservices:pattern'],
};
const TRANSPORT_KEY = 'microservices:transport';
const [MESSAGE_HANDLER, EVENT_HANDLER, GRPC_TRANSPORT] = [1, 2, 4];
const ADDRESS_KEYS = [PATH_METADATA, METHOD_METADATA, 'host', '__version__', 'namespace', 'graphql:resolver_name'];

const scanner = new MetadataScanner();

export function findHosts(modules: ModulesContainer): Host[] {
  const found = new Map<Type, { order: string; isController: boolean }>();
  for (const module of modules.values()) {
    const mount = Reflect.getMetadata(MODULE_PATH + modules.applicationId, module.metatype) ?? '';
    for (const wrapper of [...module.controllers.values(), ...module.providers.values()]) {
      // A factory's instance does not exist yet, but its token is usually its class.
      const type = (wrapper.inject ? wrapper.token : (wrapper.metatype ?? wrapper.instance?.constructor)) as Type;
      if (!type?.prototype || found.has(type)) continue;
      const routes = methodsOf(type).map(({ handler }) => addressOf(handler));
      found.set(type, {
        order: `${mount} ${module.name} ${routes}`,
        isController: module.controllers.has(wrapper.token),
      });
    }
  }
  // Classes alike in name and address are numbered, in an order that does not depend on that of imports.
  const sorted = [...found].sort(([, a], [, b]) => (a.order < b.order ? -1 : Number(a.order > b.order)));
  const alike = new Map<string, number>();
  return sorted.map(([type, { isController }]) => {
    const identity = identityOf(type);
    const number = alike.get(identity) ?? 0;
    alike.set(identity, number + 1);
    return { type, identity: number ? `${identity} ${number}` : identity, isController };
  });
}

/** The classes of what factories have made. They are known only once the app has been built. */
export function findFactoryHosts(modules: ModulesContainer): Host[] {
  const wrappers = [...modules.values()]
    .flatMap(({ providers }) => [...providers.values()])
    .filter(({ inject }) => inject);
  const types = wrappers.map(({ instance }) => (instance ? Object.getPrototypeOf(instance)?.constructor : undefined));
  return [...new Set<Type>(types)].filter((type) => type?.prototype).map(hostOf);
}

export function hostOf(type: Type): Host {
  return { type, identity: identityOf(type), isController: false };
}

function identityOf(type: Type): string {
  // Nest's `mixin` gives a class a random name in each process.
  return type.name.replace(/^[0-9a-f]{21}$/, 'mixin') + addressOf(type);
}

/** Where a class or method is served: its path, verb, host, version and so on. */
export function addressOf(target: object): string {
  return JSON.stringify(ADDRESS_KEYS.map((key) => String(Reflect.getMetadata(key, target) ?? '')));
}

export function methodsOf(type: Type): Method[] {
  return scanner.getAllMethodNames(type.prototype).map((name) => ({ name, handler: type.prototype[name] }));
}

/** The transports that serve this handler. */
export function transportsOf(handler: object, place: string): [ContextType, Transport][] {
  const types = (Object.keys(MARKS) as ContextType[]).filter((type) => hasAny(handler, MARKS[type]));
  return types.map((type) => [
    type,
    type === 'rpc' ? microserviceTransportOf(handler, place) : { http, graphql, ws }[type],
  ]);
}

export function isGateway(type: Type): boolean {
  return hasAny(type, ['websockets:is_gateway']);
}

function microserviceTransportOf(handler: object, place: string): Transport {
  const kind: unknown = Reflect.getMetadata('microservices:handler_type', handler);
  if (kind === EVENT_HANDLER) return events;
  if (kind !== MESSAGE_HANDLER) throw unknownNest(`whether ${place} handles messages or events`);
  // Nest sets this key on every message handler, if only to undefined.
  if (!Reflect.hasMetadata(TRANSPORT_KEY, handler)) throw unknownNest(`whether ${place} is a gRPC method`);
  return Reflect.getMetadata(TRANSPORT_KEY, handler) === GRPC_TRANSPORT ? grpc : rpc;
}

export function unknownNest(what: string): Error {
  return new Error(`RateLimitModule cannot tell ${what}. This version of Nest may not be supported. Please report it.`);
}

export function isFieldResolver(handler: object): boolean {
  return hasAny(handler, FIELD_MARKS);
}

function hasAny(handler: object, keys: string[]): boolean {
  return keys.some((key) => Reflect.getMetadata(key, handler) !== undefined);
}
