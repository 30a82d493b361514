// Several checks can run on one socket at once, and they share one pause of its input.

export type Resume = () => void;

interface SharedPause {
  holders: number;
  readonly resume: Resume;
}

const pauses = new WeakMap<object, SharedPause>();

/**
 * Pauses a socket's input, unless it is paused already, and returns a function that releases it.
 * The input resumes when all who have asked for the pause have released it.
 */
export function sharePause(socket: object, pause: () => Resume): () => void {
  const shared = pauses.get(socket) ?? { holders: 0, resume: pause() };
  shared.holders++;
  pauses.set(socket, shared);

  const release = (): void => {
    shared.holders--;
    if (shared.holders > 0) return;
    pauses.delete(socket);
    shared.resume();
  };
  // We release a moment later, so that the next check or the handler has started by then.
  return () => void setImmediate(release);
}
