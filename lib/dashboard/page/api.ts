import type { Answer, Calls } from '../protocol.js';

/** Whatever a proxy has made of the path, the calls are under the page's own. */
const BASE = location.origin + location.pathname.replace(/\/*$/, '/');

/** Rejects with a message that is meant for the reader. */
export async function call<Name extends keyof Calls>(
  name: Name,
  input: Calls[Name]['input'],
  signal?: AbortSignal,
): Promise<Calls[Name]['output']> {
  const response = await post(BASE + name, input, signal);
  const answer = await read<Calls[Name]['output']>(response);
  if (answer?.fromDashboard !== true) throw new Error(explainStranger(response));
  if ('error' in answer) throw new Error(answer.error);
  return answer.result;
}

async function post(url: string, input: object, signal: AbortSignal | undefined): Promise<Response> {
  const body = JSON.stringify(input, (_, value) => (value === Infinity ? 'Infinity' : value));
  const headers = { 'Content-Type': 'application/json' };
  try {
    return await fetch(url, { method: 'POST', headers, body, redirect: 'manual', signal });
  } catch {
    throw new Error('The server is not answering.');
  }
}

async function read<T>(response: Response): Promise<Answer<T> | undefined> {
  try {
    return JSON.parse(await response.text(), (_, value) => value ?? Infinity);
  } catch {
    return undefined;
  }
}

/** A guard, a filter or a proxy has answered in the dashboard's place. */
function explainStranger({ type, status }: Response): string {
  if (status >= 500) return `The server has a problem (status ${status}).`;
  if (type === 'opaqueredirect' || status === 401) return 'You have been signed out. Reload the page to sign in.';
  return `The server did not allow this (status ${status}). You may need to reload the page and sign in.`;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
