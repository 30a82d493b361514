import { types } from 'node:util';
import type { RedisOptions } from 'ioredis';

const WRONG_SETTINGS =
  /\b(WRONGPASS|NOAUTH|NOPERM)\b|invalid password|The user executing the script|ACL failure|DB index is out of range/;
const WRONG_CERTIFICATE = /CERT|SIGNATURE|ERR_SSL/;
/** Redis gives these before a script's first write. Other errors, such as a proxy's, may come after it. */
const NOT_APPLIED =
  /\b(LOADING|BUSY|READONLY|OOM|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK|CROSSSLOT|NOSCRIPT)\b/;

/** A mistake in the settings that we found ourselves. Its message says how to fix it. */
export class SettingsError extends Error {}

export class UnreadableReply extends Error {}

/** The app's `credentials` callback can throw anything. */
export function toError(thrown: unknown): Error {
  return types.isNativeError(thrown) ? thrown : new Error(String(thrown));
}

/** Whether the server answered with this error. */
export function isReply(error: Error): boolean {
  return error.name === 'ReplyError';
}

/** Whether it is certain that the call changed nothing. */
export function wasRejected(error: Error): boolean {
  return isReply(error) && (NOT_APPLIED.test(error.message) || WRONG_SETTINGS.test(error.message));
}

/** Whether waiting will not help. An error that we do not know is taken for an outage. */
export function isMistake(error: Error): boolean {
  return error instanceof SettingsError || WRONG_SETTINGS.test(error.message) || isCertificateError(error);
}

export function isCertificateError(error: NodeJS.ErrnoException): boolean {
  return WRONG_CERTIFICATE.test(error.code ?? '');
}

/** Text that is safe to show. The error itself is not, because ioredis attaches the command with its password. */
export function describe(error: NodeJS.ErrnoException, { password, sentinelPassword }: RedisOptions): string {
  let text = error.message || error.code || error.name;
  for (const secret of [password, sentinelPassword]) if (secret) text = text.replaceAll(String(secret), '***');
  return text;
}

export function bootError(error: Error, options: RedisOptions): Error {
  const cause = describe(error, options);
  if (error instanceof SettingsError) return new Error(`RateLimitModule: ${cause}`);
  return new Error(
    `RateLimitModule: the "redis" connection does not work (${cause}). Check the credentials and the TLS settings. ` +
      'The ACL must allow EVAL, EVALSHA, TIME, MGET, PSETEX and DEL on keys with our prefix.',
  );
}
