import { expect, test } from '@jest/globals';
import { hasPasswordField } from '../../lib/guard/request/callbacks/password.js';

test.each([
  ...['password', 'Password', 'newPassword', 'old_password', 'user[password]', 'passwd', 'pass', 'passphrase', 'pwd'],
  ...['pin', 'PIN', 'cardPin', 'pin_code', 'pincode', 'otp', 'otpCode', 'sms-otp', 'totp'],
])('"%s" is a password', (name) => {
  expect([hasPasswordField({ [name]: 1 }), hasPasswordField({ user: { login: { [name]: [] } } })]).toEqual([
    true,
    true,
  ]);
});

test.each([
  'passengers',
  'passport',
  'boardingPass',
  'compass',
  'shipping',
  'pinned',
  'pinId',
  'footprint',
  'hotplate',
])('"%s" is not', (name) => expect(hasPasswordField({ [name]: 'password' })).toBe(false));

test('nor is a field that holds no guess', () => {
  expect(hasPasswordField({ otpEnabled: true, passwordless: false, password: null })).toBe(false);
});

test('a large input is not read: its arrays, its texts and its bytes', () => {
  const unread = (value) =>
    new Proxy(value, {
      ownKeys: () => {
        throw new Error('It was read');
      },
    });
  const input = { rows: unread(Array(100_000).fill({ id: 1 })), text: 'x'.repeat(10_000_000), file: Buffer.alloc(1e7) };
  expect(hasPasswordField(input)).toBe(false);
});

test('100,000 fields are not read one by one, and cannot hide a password', () => {
  let reads = 0;
  const fields = Object.fromEntries(Array.from({ length: 100_000 }, (_, i) => [`field${i}`, {}]));
  const watched = new Proxy(fields, { get: (target, name) => (reads++, target[name as string]) });
  expect(hasPasswordField({ padding: watched })).toBe(true);
  expect(reads).toBeLessThan(10);
});

test('an input that contains itself is no problem', () => {
  const input: any = { a: 1 };
  input.self = input;
  expect(hasPasswordField(input)).toBe(false);
});
