// The protocol's methods, carried out on an engine and the objects that it has made.

import * as bindings from "weft-bindings";
import { WeftError } from "../errors.js";
import type { Handle, Method, RequestOf, ResultOf, RunRequest, WireTensor } from "../protocol.js";
import { isHalf } from "../tensor.js";

type Handlers = { [M in Method]: (request: RequestOf<M>) => ResultOf<M> | Promise<ResultOf<M>> };

function narrow(tensor: WireTensor): WireTensor {
  const { dtype, bytes, widened } = tensor;
  if (!widened || !bytes || !isHalf(dtype)) return tensor;
  return {
    ...tensor,
    bytes: bindings.packHalves(dtype, new Float32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4)),
  };
}

const narrowed = <Request extends RunRequest>(request: Request) => ({ ...request, inputs: request.inputs.map(narrow) });

function widen(tensor: WireTensor): WireTensor {
  const { dtype, bytes } = tensor;
  return bytes && isHalf(dtype)
    ? { ...tensor, bytes: new Uint8Array(bindings.expandHalves(dtype, bytes).buffer), widened: true }
    : tensor;
}

export class Objects implements Handlers {
  readonly #engine: bindings.Engine;
  readonly #pause: () => Promise<boolean>;
  readonly #objects = new Map<Handle, bindings.Loader | bindings.Model>();

  constructor(engine: bindings.Engine, pause: () => Promise<boolean>) {
    this.#engine = engine;
    this.#pause = pause;
  }

  statistics() {
    return this.#engine.statistics();
  }

  open({ loader, options }: RequestOf<"open">) {
    this.#objects.set(loader, this.#engine.loader(options));
  }

  push({ loader, chunk }: RequestOf<"push">) {
    this.#feed(loader, (object) => object.push(chunk));
  }

  pushExternal({ loader, location, offset, chunk }: RequestOf<"pushExternal">) {
    this.#feed(loader, (object) => object.pushExternal(location, offset, chunk));
  }

  finish({ loader }: RequestOf<"finish">) {
    const object = this.#get(loader, bindings.Loader);
    return { locations: object.finish(), needsCpu: object.needsCpu() };
  }

  inspect({ loader }: RequestOf<"inspect">) {
    return this.#get(loader, bindings.Loader).inspect();
  }

  async compile({ loader, model }: RequestOf<"compile">) {
    const object = await this.#get(loader, bindings.Loader).compile(this.#pause);
    this.#objects.set(model, object);
    return object.describe();
  }

  async run(request: RequestOf<"run">) {
    const results = await this.#get(request.model, bindings.Model).run(narrowed(request), this.#pause);
    return request.rawHalves ? results : results.map(widen);
  }

  measure(request: RequestOf<"measure">) {
    return this.#get(request.model, bindings.Model).measure(narrowed(request), this.#pause);
  }

  upload({ handle, tensor }: RequestOf<"upload">) {
    return this.#engine.upload(handle, narrow(tensor));
  }

  async read({ handle, rawHalves }: RequestOf<"read">) {
    const tensor = await this.#engine.read(handle);
    return rawHalves ? tensor : widen(tensor);
  }

  explain({ model, stage }: RequestOf<"explain">) {
    return this.#get(model, bindings.Model).explain(stage);
  }

  release({ handle }: RequestOf<"release">) {
    this.#objects.get(handle)?.free();
    this.#objects.delete(handle);
    this.#engine.release(handle);
  }

  free(): void {
    for (const handle of this.#objects.keys()) this.release({ handle });
    this.#engine.free();
  }

  /** Chunks are sent ahead of their answers, so a loader that refused one must not be given the next. */
  #feed(loader: Handle, push: (object: bindings.Loader) => void): void {
    try {
      push(this.#get(loader, bindings.Loader));
    } catch (error) {
      if (!(error instanceof WebAssembly.RuntimeError)) this.release({ handle: loader });
      throw error;
    }
  }

  #get<Kind>(handle: Handle, kind: new () => Kind): Kind {
    const object = this.#objects.get(handle);
    if (object instanceof kind) return object;
    throw new WeftError("disposed", "The model has been disposed. Load it again.");
  }
}
