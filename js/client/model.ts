// A loaded model, as the page holds it.

import { abortError, ensureArgument, hasCode, throwIfAborted, WeftError } from "../errors.js";
import { buffersOf, type WireTensor } from "../protocol.js";
import type { Tensor } from "../tensor.js";
import type { Backend, Port, Stage } from "../types.js";
import { returnedInputs } from "./connection.js";
import type { Compiled, ModelFiles } from "./loading.js";
import type { Runtime } from "./runtime.js";
import { fromWire, toWire } from "./wire.js";

export interface RunOptions {
  signal?: AbortSignal;
  /** The outputs to return; all by default. */
  outputs?: readonly string[];
  /** A call passes the waiting calls of lower priority. The default is 0. */
  priority?: number;
  /** Hands the inputs' buffers over in place of copying them, which leaves the caller's arrays empty. */
  transfer?: boolean;
  /** Returns 16-bit floats as their bits, in a Uint16Array. */
  rawHalves?: boolean;
}

/** Stops waiting for work that others wait for too. */
function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(abortError(signal));
    signal?.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

export class Model {
  /** The runtime that holds this model. */
  readonly runtime: Runtime;
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly #calls = new Set<Promise<unknown>>();
  #files: ModelFiles | undefined;
  #compiled: Compiled;
  #reloading: Promise<Compiled> | undefined;
  #disposal: Promise<void> | undefined;

  /** @internal */
  constructor(runtime: Runtime, files: ModelFiles, compiled: Compiled) {
    this.runtime = runtime;
    this.inputs = compiled.inputs;
    this.outputs = compiled.outputs;
    this.#files = files;
    this.#compiled = compiled;
  }

  get backend(): Backend {
    return this.#compiled.backend;
  }

  /** Why this model is not on its runtime's back end; empty if it is. */
  get reasons(): readonly string[] {
    return this.#compiled.reasons;
  }

  /** Inputs are read before this returns, so their arrays can be reused at once. Overlapping calls queue. */
  run(inputs: Readonly<Record<string, Tensor>>, options: RunOptions = {}): Promise<Record<string, Tensor>> {
    return this.#track(async () => {
      const { signal, outputs, priority = 0, transfer = false, rawHalves = false } = options;
      ensureArgument(Number.isFinite(priority), `priority must be a number, not ${priority}.`);
      const areNames =
        outputs === undefined || (Array.isArray(outputs) && outputs.every((name) => typeof name === "string"));
      ensureArgument(areNames, "outputs must be an array of output names.");
      throwIfAborted(signal);
      const request = { outputs: outputs && [...outputs], rawHalves };

      const send = async (tensors: WireTensor[]) => {
        const { connection, handle } = this.#current() ?? (await unlessAborted(this.#reload(), signal));
        const callOptions = { signal, priority, transfer: buffersOf(tensors) };
        return connection.call("run", { ...request, model: handle, inputs: tensors }, callOptions);
      };
      const results = await send(toWire(inputs, transfer)).catch((error: unknown) => {
        const returned = hasCode(error, "device-lost") && returnedInputs.get(error);
        if (!returned) throw error;
        return send(returned);
      });
      return fromWire(results);
    });
  }

  /** Prints a stage of compilation. */
  explain(stage: Stage): Promise<string> {
    return this.#track(async () => {
      ensureArgument(["graph", "plan", "code"].includes(stage), `Unknown stage "${stage}". Use graph, plan or code.`);
      const { connection, handle } = this.#current() ?? (await this.#reload());
      return connection.call("explain", { model: handle, stage });
    });
  }

  /** Frees the model once the calls already made have ended. */
  dispose(): Promise<void> {
    this.#disposal ??= Promise.allSettled([...this.#calls, this.#reloading]).then(() => {
      this.#files = undefined;
      return this.#compiled.connection.release(this.#compiled.handle);
    });
    return this.#disposal;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  #track<T>(work: () => Promise<T>): Promise<T> {
    if (this.#disposal) return Promise.reject(new WeftError("disposed", "The model has been disposed. Load it again."));
    const call = work();
    this.#calls.add(call);
    return call.finally(() => this.#calls.delete(call));
  }

  #current(): Compiled | undefined {
    return this.#compiled.connection.stale ? undefined : this.#compiled;
  }

  #reload(): Promise<Compiled> {
    const reload = async () => {
      // Disposal waits for every call, so a call still finds the files.
      this.#compiled = await (this.#files as ModelFiles).compile(this.runtime.connection(), {});
      return this.#compiled;
    };
    this.#reloading ??= reload().finally(() => {
      this.#reloading = undefined;
    });
    return this.#reloading;
  }
}
