import { check } from './check.js';

await check('socket.io');
await check('ws');
