/** Makes one of our own errors with no stack trace. To capture one costs more than a decision. */
export function withoutStack<T extends Error>(create: () => T): T {
  const { stackTraceLimit } = Error;
  // An assignment would throw under `--frozen-intrinsics`.
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return create();
  } finally {
    Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  }
}
