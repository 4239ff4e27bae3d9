// Live video: only the newest frame is worth the work.

const close = (frame: unknown) => (frame as { close?(): void } | null)?.close?.();

/**
 * Wraps work on frames so that none queues. While one is at work only the newest waits, and those that it replaces
 * give undefined. A frame that can be closed is closed once it is done with.
 */
export function latestOnly<Frame, Result>(
  work: (frame: Frame) => Promise<Result>,
): (frame: Frame) => Promise<Result | undefined> {
  let waiting: { frame: Frame; settle(result: Promise<Result> | undefined): void } | undefined;
  let isBusy = false;

  async function drain(): Promise<void> {
    isBusy = true;
    while (waiting) {
      const { frame, settle } = waiting;
      waiting = undefined;
      const result = (async () => work(frame))().finally(() => close(frame));
      settle(result);
      await result.catch(() => {});
    }
    isBusy = false;
  }

  return (frame) =>
    new Promise((settle) => {
      close(waiting?.frame);
      waiting?.settle(undefined);
      waiting = { frame, settle };
      if (!isBusy) void drain();
    });
}
