// If a full garbage collection finds no pending tick, V8 can forget the shape of Node's tick objects. From then on,
// `process.nextTick` is six times slower, and an HTTP server a tenth. That hits about one process in three, with any
// limiter or none. Keeping one tick alive prevents it.
import { executionAsyncResource } from 'node:async_hooks';

process.nextTick(() => (globalThis.keptTick = executionAsyncResource()));
