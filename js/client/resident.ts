// A tensor that stays on the device, as the page holds it.

import { WeftError } from "../errors.js";
import type { Handle, WireTensor } from "../protocol.js";
import type { DType, Tensor } from "../tensor.js";
import type { Connection } from "./connection.js";
import { fromWire } from "./wire.js";

interface Place {
  connection: Connection;
  handle: Handle;
}

const forgotten = new FinalizationRegistry<Place>(({ connection, handle }) => void connection.release(handle));

/** Feed it to any model or kernel of its runtime. One that is forgotten is freed when it is collected. */
export class ResidentTensor {
  readonly shape: readonly number[];
  readonly dtype: DType;
  #place: Place | undefined;

  /** @internal */
  constructor(connection: Connection, handle: Handle, { shape, dtype }: Pick<WireTensor, "shape" | "dtype">) {
    this.shape = shape;
    this.dtype = dtype as DType;
    this.#place = { connection, handle };
    forgotten.register(this, this.#place, this);
  }

  /** Copies its contents to the page. With `rawHalves`, 16-bit floats come as their bits. */
  async read({ rawHalves = false, signal }: { rawHalves?: boolean; signal?: AbortSignal } = {}): Promise<Tensor> {
    const { connection, handle } = this.place();
    return fromWire(await connection.call("read", { handle, rawHalves }, { signal }));
  }

  /** Frees it once the calls already made have ended. */
  async dispose(): Promise<void> {
    const place = this.#place;
    this.#place = undefined;
    forgotten.unregister(this);
    await place?.connection.release(place.handle);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  /** @internal */
  place(): Place {
    if (!this.#place) throw new WeftError("disposed", "The tensor has been disposed. Read it before that.");
    if (!this.#place.connection.stale) return this.#place;
    if (this.#place.connection.isDisposed) throw new WeftError("disposed", "The tensor's runtime has been disposed.");
    throw new WeftError("device-lost", "The tensor was lost with its device. Compute or upload it again.");
  }
}

/** The outputs that a call keeps on the device. Their handles are picked first, so that an aborted call leaks none. */
export class Keeping {
  readonly entries: { name: string; handle: Handle }[];
  readonly #connection: Connection;

  constructor(connection: Connection, names: readonly string[]) {
    this.#connection = connection;
    this.entries = [...new Set(names)].map((name) => ({ name, handle: connection.newHandle() }));
  }

  async results(answer: Promise<WireTensor[]>): Promise<Record<string, Tensor | ResidentTensor>> {
    const wires = await answer.catch((error: unknown) => {
      for (const { handle } of this.entries) void this.#connection.release(handle);
      throw error;
    });
    const result = (wire: WireTensor) => {
      const kept = this.entries.find(({ name }) => name === wire.name);
      return kept ? new ResidentTensor(this.#connection, kept.handle, wire) : fromWire(wire);
    };
    return Object.fromEntries(wires.map((wire) => [wire.name, result(wire)]));
  }
}
