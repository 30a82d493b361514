interface Pause {
  holders: number;
  readonly resume: () => void;
}

const pauses = new WeakMap<object, Pause>();

/**
 * Keeps a socket's input paused until the function that this returns is called, and every other check has done the same.
 * @param pause Pauses the input, and gives the function that resumes it.
 */
export function sharePause(socket: object, pause: () => () => void): () => void {
  const shared = pauses.get(socket) ?? { holders: 0, resume: pause() };
  shared.holders++;
  pauses.set(socket, shared);
  const release = (): void => {
    if (--shared.holders > 0) return;
    pauses.delete(socket);
    shared.resume();
  };
  // Not at once, because the next check or the handler starts a moment later.
  return () => void setImmediate(release);
}
