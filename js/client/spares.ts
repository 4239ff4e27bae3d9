// Large buffers that have been to the worker and back. Filling one is several times faster than filling a new one,
// whose pages the system must first supply.

import type { Bytes } from "../protocol.js";

const MOST_SPARES = 4;
let spares: WeakRef<ArrayBuffer>[] = [];

export function keepSpares(buffers: ArrayBuffer[]): void {
  spares = [...buffers.map((buffer) => new WeakRef(buffer)), ...spares].slice(0, MOST_SPARES);
}

export function copyOf(bytes: Uint8Array): Bytes {
  const place = spares.findIndex((spare) => spare.deref()?.byteLength === bytes.length);
  const spare = place < 0 ? undefined : spares.splice(place, 1)[0]?.deref();
  if (!spare) return bytes.slice();
  const copy = new Uint8Array(spare);
  copy.set(bytes);
  return copy;
}
