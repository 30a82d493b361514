import proxyAddr from 'proxy-addr';
import { bareAddress } from '../core/address.js';
import type { Settings } from '../core/settings.js';

/** Whether the address so many hops from us is a proxy of ours. */
export type Trust = (address: string, hop: number) => boolean;

export interface ProxySettings {
  readonly trust: Trust | undefined;
  /** False if the app has said that it has no proxy, or has said nothing. */
  readonly hasProxies: boolean;
  /** In lower case. */
  readonly addressHeader: string | undefined;
}

const NOBODY: Trust = () => false;
const ADVICE = "Give the number of proxies, such as 1, or their addresses, such as ['10.0.0.0/8', 'loopback'].";

export function readProxies(settings: Settings): ProxySettings {
  const trust = readTrustProxy(settings);
  const hasProxies = trust !== undefined && trust !== NOBODY;
  if (!settings.has('addressHeader')) return { trust, hasProxies, addressHeader: undefined };
  const addressHeader = settings.text('addressHeader').toLowerCase();
  if (!/^[\w-]+$/.test(addressHeader)) settings.reject('addressHeader', "Give one header's name, such as 'x-real-ip'.");
  if (trust === NOBODY) settings.reject('addressHeader', 'It has no effect, because "trustProxy" trusts no proxy.');
  // To name a proxy's header is to say that there is a proxy.
  return { trust: trust ?? ((_, hop) => hop < 1), hasProxies: true, addressHeader };
}

function readTrustProxy(settings: Settings): Trust | undefined {
  const given = settings.get('trustProxy');
  if (given === undefined) return undefined;
  const text = String(given).trim().toLowerCase();
  if (text === 'true') settings.reject('trustProxy', `That would let any client choose its address. ${ADVICE}`);
  if (text === 'false' || text === '0' || (Array.isArray(given) && given.length === 0)) return NOBODY;
  if (/^\d+$/.test(text)) return (_, hop) => hop < Number(text);
  try {
    const trusted = proxyAddr.compile(text.split(/[\s,]+/));
    // Some proxies write ports into X-Forwarded-For.
    return (address, hop) => trusted(bareAddress(address) ?? '', hop);
  } catch {
    return settings.reject('trustProxy', ADVICE);
  }
}
