// New arrays for a model's large outputs, made by the page while it waits for the run before.
//
// The system supplies an array's pages at their first touch, which takes longer than all of the copying from a GPU.
// The worker would have to do both in turn, whereas the page's thread is idle.

import { nextTask } from "../platform.js";
import { READ, type RunRequest, type RunResult } from "../protocol.js";

type Entries = NonNullable<RunRequest["into"]>;

/** The worker touches a smaller array in the time that it waits for the GPU anyway. */
const LEAST_BYTES = 4 << 20;

/** Bounds the memory that goes to waste if no run follows. */
const MOST_BYTES = 256 << 20;

/** So much is touched in one task, which takes well under a frame. */
const SLICE_BYTES = 1 << 20;
const PAGE_BYTES = 4096;

export class FreshArrays {
  /** The bytes of each output in the last run, by its port. */
  readonly #lengths: number[] = [];
  /** The large outputs that had the same length in the run before that. */
  #steady: number[] = [];
  #next: WeakRef<Entries> | undefined;

  /** Gives the arrays for a run that is about to be sent, and starts on those for the next. */
  take(): Entries | undefined {
    const entries = this.#next?.deref();
    this.#next = undefined;
    // Without the memory for them, the worker makes its own, and reports that it cannot.
    if (this.#steady.length > 0) this.#prepare().catch(() => {});
    return entries;
  }

  /** Learns from a run's outputs, and gives each a buffer of just its own length. */
  note(fates: number[], { tensors }: RunResult): void {
    this.#steady = [];
    const ports = [...fates.keys()].filter((port) => fates[port] === READ);
    for (const [place, port] of ports.entries()) {
      const tensor = tensors[place];
      if (!tensor?.bytes || tensor.widened) continue;

      const { length } = tensor.bytes;
      if (length < tensor.bytes.buffer.byteLength) tensor.bytes = tensor.bytes.slice();
      if (length === this.#lengths[port] && length >= LEAST_BYTES && length <= MOST_BYTES) this.#steady.push(port);
      this.#lengths[port] = length;
    }
  }

  async #prepare(): Promise<void> {
    // An allocator that has memory to reuse clears it on the spot, which must not hold up the run's message.
    await nextTask();
    const entries = this.#steady.map((port) => ({ port, bytes: new Uint8Array(this.#lengths[port] as number) }));
    const reference = new WeakRef(entries);
    this.#next = reference;

    for (const { bytes } of entries) {
      for (let start = 0; start < bytes.length; start += SLICE_BYTES) {
        await nextTask();
        if (this.#next !== reference) return;
        for (let at = start; at < Math.min(start + SLICE_BYTES, bytes.length); at += PAGE_BYTES) bytes[at] = 0;
      }
    }
  }
}
