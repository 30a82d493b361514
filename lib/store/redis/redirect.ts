import { parseAddress } from './address.js';

/** An error reply by which a Cluster node says that it has not run a call, and where to send it. */
export type Redirect =
  /** The slot is migrating, and only some of the call's keys have moved. */
  | { readonly type: 'TRYAGAIN' }
  /** After MOVED the slot belongs to that address. After ASK only this one call goes there. */
  | { readonly type: 'MOVED' | 'ASK'; readonly slot: number; readonly address: string };

const MOVED_OR_ASK = /^(?<type>MOVED|ASK) (?<slot>\d{1,5}) (?<announced>\S+)/;

/** @param sender The address of the node that has replied. */
export function parseRedirect(message: string, sender: string): Redirect | undefined {
  if (message.startsWith('TRYAGAIN')) return { type: 'TRYAGAIN' };
  const fields = MOVED_OR_ASK.exec(message)?.groups;
  if (!fields) return undefined;

  const { type, slot, announced } = fields;
  // A node that knows no name for its peer gives the port alone, which means its own host.
  const address = announced.startsWith(':') ? parseAddress(sender).host + announced : announced;
  return { type: type as 'MOVED' | 'ASK', slot: Number(slot), address };
}
