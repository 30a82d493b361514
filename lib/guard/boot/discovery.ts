// Finds the app's classes and their methods, and gives each class an identity that all processes agree on.
import type { Type } from '@nestjs/common';
import { METHOD_METADATA, MODULE_PATH, PATH_METADATA } from '@nestjs/common/constants.js';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';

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

interface FoundClass {
  readonly type: Type;
  readonly isController: boolean;
  /** Puts the classes in an order that does not depend on that of imports. */
  readonly sortKey: string;
}

const ROUTING_KEYS = [PATH_METADATA, METHOD_METADATA, 'host', '__version__', 'namespace', 'graphql:resolver_name'];
/** Nest's `mixin` gives a class a random name in each process. */
const MIXIN_NAME = /^[0-9a-f]{21}$/;

const scanner = new MetadataScanner();

export function findHosts(modules: ModulesContainer): Host[] {
  // Classes that are alike in name and routing are numbered.
  const countByIdentity = new Map<string, number>();
  const sorted = findClasses(modules).sort(bySortKey);
  return sorted.map(({ type, isController }) => {
    const identity = identityOf(type);
    const alikeBefore = countByIdentity.get(identity) ?? 0;
    countByIdentity.set(identity, alikeBefore + 1);
    return { type, identity: alikeBefore > 0 ? `${identity} ${alikeBefore}` : identity, isController };
  });
}

function findClasses(modules: ModulesContainer): FoundClass[] {
  const found = new Map<Type, FoundClass>();
  for (const module of modules.values()) {
    const modulePath = Reflect.getMetadata(MODULE_PATH + modules.applicationId, module.metatype) ?? '';
    for (const wrapper of [...module.controllers.values(), ...module.providers.values()]) {
      const type = classOf(wrapper);
      if (!type?.prototype || found.has(type)) continue;

      const routings = methodsOf(type).map(({ handler }) => routingOf(handler));
      const sortKey = `${modulePath} ${module.name} ${routings}`;
      found.set(type, { type, isController: module.controllers.has(wrapper.token), sortKey });
    }
  }
  return [...found.values()];
}

function classOf(wrapper: InstanceWrapper): Type | undefined {
  // A factory's instance does not exist yet, but its token is usually its class.
  if (isFactory(wrapper)) return wrapper.token as Type;
  return wrapper.metatype ?? wrapper.instance?.constructor;
}

function isFactory({ inject }: InstanceWrapper): boolean {
  return Boolean(inject);
}

/** We do not use `localeCompare`, because its order may differ from one machine to the next. */
function bySortKey(first: FoundClass, second: FoundClass): number {
  if (first.sortKey === second.sortKey) return 0;
  return first.sortKey < second.sortKey ? -1 : 1;
}

/** The classes of what factories have made. They are known only once the app has been built. */
export function findFactoryHosts(modules: ModulesContainer): Host[] {
  const wrappers = [...modules.values()].flatMap(({ providers }) => [...providers.values()]);
  const types = new Set<Type>();
  for (const { instance } of wrappers.filter(isFactory)) {
    const type: Type | undefined = instance ? Object.getPrototypeOf(instance)?.constructor : undefined;
    if (type?.prototype) types.add(type);
  }
  return [...types].map(hostOf);
}

export function hostOf(type: Type): Host {
  return { type, identity: identityOf(type), isController: false };
}

function identityOf(type: Type): string {
  return type.name.replace(MIXIN_NAME, 'mixin') + routingOf(type);
}

/** Where a class or method is served: its path, verb, host, version and so on. */
export function routingOf(target: object): string {
  return JSON.stringify(ROUTING_KEYS.map((key) => String(Reflect.getMetadata(key, target) ?? '')));
}

export function methodsOf(type: Type): Method[] {
  return scanner.getAllMethodNames(type.prototype).map((name) => ({ name, handler: type.prototype[name] }));
}
