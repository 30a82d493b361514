import { HttpStatus } from '@nestjs/common';
import { CONTENT_SECURITY_POLICY, DOCUMENT } from './document.js';
import { explainFailure } from './failure.js';
import type { Answer } from './protocol.js';

/** What Express's response and Fastify's reply have in common. */
export interface Reply {
  status(code: number): unknown;
  header(name: string, value: string): unknown;
  removeHeader(name: string): unknown;
  send(body: string): unknown;
  /** On Fastify, Node's own response. */
  raw?: Pick<Reply, 'removeHeader'>;
}

const HEADERS = {
  'Content-Security-Policy': CONTENT_SECURITY_POLICY,
  'Cache-Control': 'no-store',
  'X-Content-Type-Options': 'nosniff',
  'Cross-Origin-Resource-Policy': 'same-origin',
};

export function sendPage(reply: Reply): void {
  send(reply, HttpStatus.OK, 'text/html', DOCUMENT);
}

export function sendText(reply: Reply, status: number, text: string): void {
  send(reply, status, 'text/plain', text);
}

export function sendResult(reply: Reply, result: unknown): void {
  sendAnswer(reply, HttpStatus.OK, { fromDashboard: true, result });
}

export function sendError(reply: Reply, error: unknown): void {
  const { status, message } = explainFailure(error);
  sendAnswer(reply, status, { fromDashboard: true, error: message });
}

function sendAnswer(reply: Reply, status: number, answer: Answer<unknown>): void {
  send(reply, status, 'application/json', JSON.stringify(answer));
}

function send(reply: Reply, status: number, type: string, body: string): void {
  // Whatever the app's CORS allows, no other origin may read this.
  reply.removeHeader('Access-Control-Allow-Origin');
  // Middleware sets it on Node's response, and older releases of Fastify leave it there.
  reply.raw?.removeHeader('Access-Control-Allow-Origin');
  for (const [name, value] of Object.entries(HEADERS)) reply.header(name, value);
  reply.header('Content-Type', `${type}; charset=utf-8`);
  reply.status(status);
  reply.send(body);
}
