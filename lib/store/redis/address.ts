// The addresses that Sentinels and Cluster nodes announce. As text, an address is `host:port`.
import type { RedisOptions } from 'ioredis';

export interface Address {
  readonly host: string;
  readonly port: number;
}

export function addressText({ host, port }: Partial<Address>): string {
  return `${host}:${port}`;
}

/** It splits at the last colon, because an IPv6 host has colons too. */
export function parseAddress(text: string): Address {
  const colon = text.lastIndexOf(':');
  return { host: text.slice(0, colon), port: Number(text.slice(colon + 1)) };
}

/** The address to dial for one that a server announced, if ioredis's `natMap` option has one. */
export function mappedAddress(natMap: RedisOptions['natMap'], announced: string): Address | undefined {
  const mapped = typeof natMap === 'function' ? natMap(announced) : natMap?.[announced];
  return mapped ?? undefined;
}
