// Reads `trustProxy` and `addressHeader`, which say where to find a client's address.
import proxyAddr from 'proxy-addr';
import { bareAddress } from '../core/address.js';
import { Memo } from '../core/memo.js';
import type { Settings } from '../core/settings.js';

/** Whether the address so many hops from us is a proxy of ours. Hop 0 is the other end of our socket. */
export type Trust = (address: string, hop: number) => boolean;

export interface ProxySettings {
  /** Undefined if the app has said nothing. We then use the framework's `req.ip`. */
  readonly trust: Trust | undefined;
  /** False if the app has said that it has no proxy, or has said nothing. */
  readonly hasProxies: boolean;
  /** In lower case. */
  readonly addressHeader: string | undefined;
}

const NOBODY: Trust = () => false;
const ONE_PROXY: Trust = (_, hop) => hop < 1;
const ADVICE = "Give the number of proxies, such as 1, or their addresses, such as ['10.0.0.0/8', 'loopback'].";

export function readProxies(settings: Settings): ProxySettings {
  const trust = readTrustProxy(settings);
  const hasProxies = trust !== undefined && trust !== NOBODY;
  if (!settings.has('addressHeader')) return { trust, hasProxies, addressHeader: undefined };

  const addressHeader = settings.text('addressHeader').toLowerCase();
  if (!/^[\w-]+$/.test(addressHeader)) settings.reject('addressHeader', "Give one header's name, such as 'x-real-ip'.");
  if (trust === NOBODY) settings.reject('addressHeader', 'It has no effect, because "trustProxy" trusts no proxy.');

  // An app that names a proxy's header must have a proxy.
  return { trust: trust ?? ONE_PROXY, hasProxies: true, addressHeader };
}

function readTrustProxy(settings: Settings): Trust | undefined {
  const given = settings.get('trustProxy');
  if (given === undefined) return undefined;

  // An array becomes text with commas, so it is read like a list from the environment.
  const text = String(given).trim().toLowerCase();
  if (text === 'true') settings.reject('trustProxy', `That would let any client choose its address. ${ADVICE}`);

  const isEmptyList = Array.isArray(given) && given.length === 0;
  if (text === 'false' || text === '0' || isEmptyList) return NOBODY;

  if (/^\d+$/.test(text)) {
    const proxyCount = Number(text);
    return (_, hop) => hop < proxyCount;
  }

  try {
    return trustAddresses(text.split(/[\s,]+/));
  } catch {
    return settings.reject('trustProxy', ADVICE);
  }
}

/** It throws if an item is not an address, a CIDR range, or a name such as `loopback`. */
function trustAddresses(items: string[]): Trust {
  const isTrusted = proxyAddr.compile(items);
  // Some proxies write ports into X-Forwarded-For. A list of addresses gives the same answer for every hop.
  const answers = new Memo((address) => isTrusted(bareAddress(address) ?? '', 0));
  return (address) => answers.of(address);
}
