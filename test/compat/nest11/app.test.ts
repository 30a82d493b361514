import { check } from './check';

test.each(['socket.io', 'ws'] as const)(
  'a route, and a message over %s, are limited',
  (adapter) => check(adapter),
  20_000,
);
