// Tells whether a call carries a password, and so pays a deposit: see deposit.ts.
import { EventEmitter } from 'node:events';
import type { IncomingHttpHeaders } from 'node:http';
import { isObservable } from 'rxjs';

/** These may be anywhere in a name, as in `newPassword`. */
const LONG_WORD = /pass(word|wd|code|phrase)|pwd/i;
/** These are parts of other words too, so they must stand alone: `userPin` and `otp_code`, but not `shipping`. */
const SHORT_WORD = /^pass$|\bpin( ?code)?$|\b[ht]?otp(\b|code)/;
/** A quick first test, which most names fail. */
const MAY_MATCH = /pass|pwd|pin|otp/i;
/** The app chooses the name that its guard reads, and no app chooses a longer one. */
const LONGEST_NAME = 64;
const MAX_DEPTH = 4;
const MAX_FIELDS = 1000;

export function hasBasicAuthorization(headers: IncomingHttpHeaders | undefined): boolean {
  const authorization = headers?.authorization;
  return authorization !== undefined && /^\s*basic\b/i.test(authorization);
}

/**
 * Whether the input has a field that is named like a password. We look into objects, but not into arrays, where large
 * inputs keep their data. With too many fields the answer is yes, or a client could hide a password behind them.
 */
export function hasPasswordField(input: unknown): boolean {
  let fieldsLeft = MAX_FIELDS;
  const search = (value: unknown, depth: number): boolean => {
    if (depth > MAX_DEPTH || !isRecord(value)) return false;
    const names = Object.keys(value);
    fieldsLeft -= names.length;
    if (fieldsLeft < 0) return true;
    return names.some((name) => isPasswordField(name, value[name]) || search(value[name], depth + 1));
  };
  return search(input, 1);
}

/** A flag such as `otpEnabled: true` guesses nothing. */
export function isPasswordField(name: string, value: unknown): boolean {
  return value !== null && value !== undefined && typeof value !== 'boolean' && isPasswordName(name);
}

function isPasswordName(name: string): boolean {
  if (name.length > LONGEST_NAME || !MAY_MATCH.test(name)) return false;
  return LONG_WORD.test(name) || SHORT_WORD.test(wordsOf(name));
}

/** Both `userPin` and `USER_PIN` give "user pin". */
function wordsOf(name: string): string {
  const splitAtCapitals = name.replace(/([a-z])([A-Z])/g, '$1 $2');
  const onlyLetters = splitAtCapitals.replace(/[^a-z]+/gi, ' ');
  return onlyLetters.trim().toLowerCase();
}

/** Whether the value is an object, but no list, bytes or stream. */
function isRecord(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return false;
  return !(ArrayBuffer.isView(value) || value instanceof EventEmitter || isObservable(value));
}
