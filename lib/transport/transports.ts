import { graphql } from './graphql.js';
import { http } from './http.js';
import { rpc } from './rpc.js';
import { ws } from './ws.js';

/** By Nest's name for the type of context. None imports its packages, so an app needs only those it uses. */
export const TRANSPORTS = { http, graphql, ws, rpc };

export type TransportName = keyof typeof TRANSPORTS;
