// Large buffers that have been to the worker and back. Filling one is several times faster than filling a new one,
// whose pages the system must first supply, and leaves no garbage.

import type { Bytes } from "./protocol.js";

const MOST_SPARES = 12;
let spares: WeakRef<ArrayBuffer>[] = [];

export function keepSpares(buffers: ArrayBuffer[]): void {
  spares = [...buffers.map((buffer) => new WeakRef(buffer)), ...spares].slice(0, MOST_SPARES);
}

/** Its contents are arbitrary. */
export function blank(length: number): Bytes {
  const place = spares.findIndex((spare) => spare.deref()?.byteLength === length);
  return new Uint8Array((place >= 0 && spares.splice(place, 1)[0]?.deref()) || new ArrayBuffer(length));
}

export function copyOf(bytes: Uint8Array): Bytes {
  const copy = blank(bytes.length);
  copy.set(bytes);
  return copy;
}
