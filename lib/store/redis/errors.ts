import type { RedisOptions } from 'ioredis';

const PASSING =
  /\b(LOADING|BUSY|READONLY|OOM|MISCONF|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK)\b|max number of clients/;

/** Whether Redis itself said no. */
export function isReply(error: Error): boolean {
  return error.name === 'ReplyError';
}

/** Whether waiting will not help: a wrong password, a missing permission, a certificate that is not trusted. */
export function isMistake(error: NodeJS.ErrnoException): boolean {
  if (isReply(error)) return !PASSING.test(error.message);
  return /\b(WRONGPASS|NOAUTH|NOPERM)\b/.test(error.message) || /CERT|SIGNATURE|ERR_SSL/.test(error.code ?? '');
}

/** Text that is safe to show. The error itself is not: ioredis attaches the command, password and all. */
export function describe(error: NodeJS.ErrnoException, { password, sentinelPassword }: RedisOptions): string {
  let text = error.message || error.code || error.name;
  for (const secret of [password, sentinelPassword]) if (secret) text = text.replaceAll(String(secret), '***');
  return text;
}

export function bootError(cause: string): Error {
  const mend = cause.includes('CROSSSLOT')
    ? 'This server is part of a Cluster: give an ioredis Cluster client.'
    : 'Check the credentials and TLS settings, and that the ACL allows EVAL, EVALSHA, TIME, MGET, PSETEX and DEL on keys with our prefix.';
  return new Error(`RateLimitModule: the "redis" connection does not work (${cause}). ${mend}`);
}
