// Shared memory for one input at a time. Its call is sent first, so that the worker wakes and takes each piece on to
// the device while the page copies the next.

import type { WireTensor } from "../protocol.js";

const PIECE_BYTES = 1 << 17;
/** Shared memory is held for the life of the runtime. */
const MOST_SHARED_BYTES = 1 << 26;
/** The count of bytes filled has a cache line to itself. */
const HEADER_BYTES = 64;

export class SharedStaging {
  #memory: SharedArrayBuffer | undefined;
  /** The call that the worker may still be reading it for. */
  #user: number | undefined;

  /** Points a tensor at the shared memory if it can, and gives the work that fills that. */
  take(call: number, tensor: WireTensor): (() => void) | undefined {
    const { bytes: source = new Uint8Array(), widened } = tensor;
    const isWorthwhile = source.length >= 2 * PIECE_BYTES && source.length <= MOST_SHARED_BYTES && !widened;
    if (!isWorthwhile || this.#user !== undefined || !globalThis.SharedArrayBuffer) return undefined;
    if (!this.#memory || this.#memory.byteLength < HEADER_BYTES + source.length)
      this.#memory = new SharedArrayBuffer(HEADER_BYTES + 2 ** Math.ceil(Math.log2(source.length)));
    const filled = new Int32Array(this.#memory, 0, 1);
    const bytes = new Uint8Array(this.#memory, HEADER_BYTES, source.length);
    Atomics.store(filled, 0, 0);
    Object.assign(tensor, { bytes, filled });
    this.#user = call;
    return () => {
      for (let start = 0; start < source.length; start += PIECE_BYTES) {
        bytes.set(source.subarray(start, start + PIECE_BYTES), start);
        Atomics.store(filled, 0, start + PIECE_BYTES);
        Atomics.notify(filled, 0);
      }
    };
  }

  release(call: number): void {
    if (this.#user === call) this.#user = undefined;
  }
}
