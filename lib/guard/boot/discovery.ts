import type { Type } from '@nestjs/common';
import { METHOD_METADATA, MODULE_PATH, PATH_METADATA } from '@nestjs/common/constants.js';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';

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
