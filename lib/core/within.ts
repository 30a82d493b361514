/** Rejects if `work` takes longer than `ms`. Until then it keeps the process alive, which our sockets do not. */
export async function within<T>(ms: number, work: Promise<T>): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise<never>((_, reject) => {
    const giveUp = (): void => reject(new Error(`no answer in ${ms} ms`));
    // After a stall, Node runs timers before it reads sockets. `setImmediate` lets a reply that has arrived win.
    timer = setTimeout(() => setImmediate(giveUp), ms);
  });
  return Promise.race([work, timeout]).finally(() => clearTimeout(timer));
}
