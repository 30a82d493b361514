// Tells apart the ways in which Redis fails, and turns them into messages that are safe to show.
import { types } from 'node:util';
import type { RedisOptions } from 'ioredis';

/** The password, the ACL or the number of the database is wrong. */
const WRONG_SETTINGS =
  /\b(WRONGPASS|NOAUTH|NOPERM)\b|invalid password|The user executing the script|ACL failure|DB index is out of range/;
/** The server has no EVAL, has turned it off, or has a Lua that lacks something of Redis's. */
const NO_SCRIPTING =
  /unknown command .?eval|\b(eval|lua|script)[^.:]* (disabled|not (supported|enabled|allowed))|unsupported command.{0,3}eval|global[a-z ]*'(struct|cjson)'|Error compiling script/i;
/** The codes of Node's TLS errors. */
const WRONG_CERTIFICATE = /CERT|SIGNATURE|ERR_SSL/;
/** Redis gives these before a script's first write. Other errors, such as a proxy's, may come after it. */
const NOT_APPLIED =
  /\b(LOADING|BUSY|READONLY|OOM|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK|CROSSSLOT|NOSCRIPT)\b/;

/** An error about a script can quote all its text, so we show only this many characters. */
const LONGEST_CAUSE = 200;

/** A mistake in the settings that we found ourselves. Its message says how to fix it. */
export class SettingsError extends Error {}

/** The server has replied with something that our scripts never give. */
export class UnreadableReply extends Error {
  constructor(problem: string) {
    super(`its reply cannot be read: ${problem}`);
  }
}

export class ConnectionClosed extends Error {
  constructor() {
    super('the connection closed');
  }
}

/** Our calendars cannot count from a time beyond this. */
const LATEST_TIME = 1e15;

/** Checks the time in a reply, because every later calculation builds on it. */
export function assertSoundTime(time: number): void {
  if (Math.abs(time) < LATEST_TIME) return;
  throw new RangeError('the time in it is no date');
}

/** The app's `credentials` callback can throw anything. */
export function toError(thrown: unknown): Error {
  return types.isNativeError(thrown) ? thrown : new Error(String(thrown));
}

/** Whether the server answered with this error. */
export function isErrorReply(error: Error): boolean {
  return error.name === 'ReplyError';
}

/** Whether the server has closed the connection. If it had unread bytes then, Node reports a reset. */
export function isHangUp(error: NodeJS.ErrnoException): boolean {
  return error instanceof ConnectionClosed || error.code === 'ECONNRESET' || error.code === 'EPIPE';
}

/** Whether it is certain that the call changed nothing. */
export function wasRejected(error: Error): boolean {
  return isErrorReply(error) && (NOT_APPLIED.test(error.message) || WRONG_SETTINGS.test(error.message));
}

/** Whether a setting is wrong, so that waiting will not help. An error that we do not know is taken for an outage. */
export function isMisconfiguration(error: Error): boolean {
  if (error instanceof SettingsError || isCertificateError(error)) return true;
  return WRONG_SETTINGS.test(error.message) || NO_SCRIPTING.test(error.message);
}

export function isCertificateError(error: NodeJS.ErrnoException): boolean {
  return WRONG_CERTIFICATE.test(error.code ?? '');
}

/** Text that is safe to show. The error itself is not, because ioredis attaches the command with its password. */
export function safeMessage(error: NodeJS.ErrnoException, { password, sentinelPassword }: RedisOptions): string {
  let text = error.message || error.code || error.name;
  for (const secret of [password, sentinelPassword]) {
    if (secret) text = text.replaceAll(String(secret), '***');
  }
  return text;
}

/** The error that stops the boot because of a misconfiguration. */
export function bootError(error: Error, options: RedisOptions): Error {
  const cause = safeMessage(error, options);
  if (error instanceof SettingsError) return new Error(`RateLimitModule: ${cause}`);
  if (NO_SCRIPTING.test(error.message)) {
    return new Error(
      `RateLimitModule: the "redis" server cannot run our Lua scripts (${cause.slice(0, LONGEST_CAUSE)}). ` +
        'Turn on EVAL and EVALSHA there, or use a server that has them.',
    );
  }
  return new Error(
    `RateLimitModule: the "redis" connection does not work (${cause}). Check the credentials and the TLS settings. ` +
      'The ACL must allow EVAL, EVALSHA, TIME, MGET, PSETEX and DEL on keys with our prefix.',
  );
}
