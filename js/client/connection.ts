// One life of a host, seen from the client: calls out, answers in. Handles mean nothing to another connection.

import initialise from "weft-bindings";
import { abortError, messageOf, throwIfAborted, WeftError } from "../errors.js";
import { isNode } from "../platform.js";
import {
  type BatchRequest,
  type Call,
  type Handle,
  inputsOf,
  type Method,
  type RequestOf,
  type ResultOf,
  type RunRequest,
  type RunResult,
  type ToClient,
  type ToHost,
  type WireTensor,
} from "../protocol.js";
import { copyOf, keepSpares } from "../spares.js";
import type { EngineOptions, RuntimeInfo } from "../types.js";
import { canStartWorkers } from "../workers.js";
import { compileModule, locateAssets } from "./assets.js";
import { SharedStaging } from "./staging.js";
import { connect, type Transport } from "./transport.js";

export interface RuntimeOptions extends EngineOptions {
  /** False runs the engine in the calling thread. A function starts the worker in your own way. */
  worker?: boolean | (() => Worker);
  /** The folder that holds `worker.js` and `weft.wasm`, if they are not beside the script. */
  assets?: string | URL;
}

interface CallOptions {
  signal?: AbortSignal;
  priority?: number;
  transfer?: Transferable[];
  /** Those in the request, if any may be borrowed. */
  tensors?: WireTensor[];
}

interface Pending {
  resolve(result: unknown): void;
  reject(error: WeftError): void;
}

/** The runs and batches that a lost device did not finish, with their inputs. */
export const returnedRequests = new WeakMap<WeftError, RunRequest | BatchRequest>();

const deviceLost = () => new WeftError("device-lost", "The GPU was lost. Try the call again.");

/** A browser loads the GPU's driver when it is first asked for an adapter. This lets it do so while the worker starts. */
function wakeGpu(powerPreference: EngineOptions["powerPreference"] = "high-performance"): void {
  // The engine asks again, and reports any failure.
  globalThis.navigator?.gpu?.requestAdapter({ powerPreference }).catch(() => {});
}

/** Counted across connections, so that a batch that moves to a new one can keep the handles that it picked. */
let nextNumber = 1;

export class Connection {
  /** Calls need not wait for this: the host queues them. */
  readonly ready: Promise<RuntimeInfo>;
  /** Set once the device is lost or the host is gone. New work belongs on a new connection. */
  stale = false;
  /** How long the worker and then its device took to start, in milliseconds. */
  startup = { worker: 0, device: 0 };
  /** Whether the host has a GPU, or until it has started, whether it may get one. */
  mayHaveGpu: boolean;
  /** Whether the host is in this very thread, where it can share objects. */
  readonly isLocal: boolean;
  /** The folder of the package's files, if the runtime was given one. */
  readonly assets: RuntimeOptions["assets"];
  readonly #began = performance.now();
  readonly #pending = new Map<number, Pending>();
  readonly #staging = new SharedStaging();
  readonly #sharesInputs: boolean;
  readonly #onLoss: (error: WeftError) => void;
  #module: Promise<WebAssembly.Module> | undefined;
  #transport: Transport | undefined;
  #starting: Pending | undefined;
  #closedBy: WeftError | undefined;
  #releasing: { handles: Handle[]; done: Promise<void> } | undefined;

  constructor(options: RuntimeOptions, onLoss: (error: WeftError) => void) {
    this.#onLoss = onLoss;
    this.assets = options.assets;
    this.mayHaveGpu = options.backend !== "wasm";
    this.isLocal = Boolean(options.device) || !(options.worker ?? canStartWorkers);
    // Dawn's binding for Node crashes the process when it is given shared memory to upload.
    this.#sharesInputs = !this.isLocal && !(isNode && options.backend === "webgpu");
    this.ready = new Promise((resolve, reject) => {
      this.#starting = { resolve, reject };
    });
    // Every call reports a failed start, so nobody has to wait on `ready`.
    this.ready.catch(() => {});
    this.#start(options).catch((error: unknown) => {
      if (error instanceof WeftError) this.close(error);
      else this.#broken(messageOf(error));
    });
  }

  get isDisposed(): boolean {
    return this.#closedBy?.code === "disposed";
  }

  /** Makes the Rust module's plain functions callable in this thread too. */
  async startHere(): Promise<void> {
    await initialise({ module_or_path: await (this.#module as Promise<WebAssembly.Module>) });
  }

  newHandle(): Handle {
    return nextNumber++;
  }

  async call<M extends Method>(method: M, request: RequestOf<M>, options: CallOptions = {}): Promise<ResultOf<M>> {
    const { signal, priority = 0 } = options;
    if (this.#closedBy) throw this.#closedBy;
    throwIfAborted(signal);
    const id = nextNumber++;
    this.#send({ kind: "call", id, priority, method, request }, options);
    this.#transport?.keepAlive?.(true);
    const abort = () => {
      this.#pending.get(id)?.reject(abortError(signal));
      this.#post({ kind: "cancel", id });
    };
    signal?.addEventListener("abort", abort);
    try {
      return await new Promise((resolve, reject) => this.#pending.set(id, { resolve, reject }));
    } finally {
      signal?.removeEventListener("abort", abort);
    }
  }

  /** A run's result with no wait, if the host is in this thread and can give it. */
  replay(request: RunRequest): RunResult | undefined {
    return this.#transport?.replay?.(request);
  }

  /** Frees what a handle names. It passes no waiting call. A host that is gone has nothing left to free. */
  release(handle: Handle): Promise<void> {
    // A decoder gives up dozens of tensors after each token, which go as one message.
    const send = (handles: Handle[]) => {
      this.#releasing = undefined;
      return this.call("release", { handles }, { priority: Number.NEGATIVE_INFINITY }).catch(() => {});
    };
    if (!this.#releasing) {
      const handles: Handle[] = [];
      this.#releasing = { handles, done: Promise.resolve(handles).then(send) };
    }
    this.#releasing.handles.push(handle);
    return this.#releasing.done;
  }

  /** Ends the host. Pending and later calls fail with `error`. */
  close(error: WeftError): void {
    if (this.#closedBy) return;
    this.#closedBy = error;
    this.stale = true;
    this.#transport?.close();
    this.#transport = undefined;
    this.#starting?.reject(error);
    for (const { reject } of this.#pending.values()) reject(error);
    this.#pending.clear();
  }

  async #start({ worker, assets: folder, ...given }: RuntimeOptions) {
    const assets = locateAssets(folder);
    if (given.backend !== "wasm" && !given.device) wakeGpu(given.powerPreference);
    this.#transport = connect(assets.worker, this.isLocal ? false : worker, {
      receive: (message) => this.#receive(message),
      // A missing module explains more than the missing worker beside it, so it gets to fail first.
      broken: (reason) => void module.then(() => this.#broken(reason)).catch(() => {}),
    });
    const module = compileModule(assets.module);
    this.#module = module;
    // A caller's object may hold more, such as a load's options, which cannot be sent.
    const { backend, powerPreference, threads, tier, tiles, limits, features, device } = given;
    const options = { backend, powerPreference, threads, tier, tiles, limits, features, device };
    this.#post({ kind: "start", build: BUILD_ID, module: await module, options, script: assets.worker.href });
  }

  #send(call: Call, { transfer = [], tensors = [] }: CallOptions): void {
    let fill: (() => void) | undefined;
    const copies: ArrayBuffer[] = [];
    for (const tensor of tensors) {
      if (!tensor.isBorrowed || !tensor.bytes) continue;
      tensor.isBorrowed = false;
      if (this.#sharesInputs) fill ??= this.#staging.take(call.id, tensor);
      if (tensor.filled) continue;
      tensor.bytes = copyOf(tensor.bytes);
      copies.push(tensor.bytes.buffer);
    }
    try {
      this.#post(call, [...transfer, ...copies]);
    } catch (error) {
      this.#staging.release(call.id);
      throw error;
    }
    fill?.();
  }

  #post(message: ToHost, transfer?: Transferable[]): void {
    try {
      this.#transport?.post(message, transfer);
    } catch (cause) {
      throw new WeftError("invalid-argument", `An argument cannot be sent to the worker: ${messageOf(cause)}`, {
        cause,
      });
    }
  }

  #broken(reason: string): void {
    const blocked = `Weft's worker did not start (${reason}). Check that worker.js is served as JavaScript and that the Content-Security-Policy's worker-src allows it; or pass the \`assets\` option, or \`worker: false\`.`;
    const crashed = `Weft's worker stopped (${reason}). The next call starts a new one.`;
    this.#fail(this.#starting ? new WeftError("worker-blocked", blocked) : new WeftError("worker-crashed", crashed));
  }

  #fail(error: WeftError): void {
    const wasInUse = !this.#starting && !this.stale;
    this.close(error);
    if (wasInUse) this.#onLoss(error);
  }

  #receive(message: ToClient): void {
    if (this.#closedBy) return;
    if (message.kind === "fatal") {
      this.#fail(new WeftError(message.failure.code, message.failure.message));
    } else if (message.kind === "ready") {
      this.startup = { worker: performance.now() - this.#began - message.deviceStart, device: message.deviceStart };
      this.mayHaveGpu = message.info.backend === "webgpu";
      this.#starting?.resolve(message.info);
      this.#starting = undefined;
    } else if (message.kind === "lost") {
      this.#noteLoss(deviceLost());
    } else {
      this.#settle(message);
    }
    if (this.#pending.size > 0) return;
    this.#transport?.keepAlive?.(false);
    if (this.stale) this.close(deviceLost());
  }

  #settle(message: Extract<ToClient, { id: number }>): void {
    const pending = this.#pending.get(message.id);
    this.#pending.delete(message.id);
    this.#staging.release(message.id);
    if (message.kind === "result") {
      keepSpares(message.spent);
      pending?.resolve(message.result);
      return;
    }
    const error = new WeftError(message.failure.code, message.failure.message);
    if (message.request) {
      // The shared memory is the next call's.
      for (const tensor of inputsOf(message.request))
        if (tensor.filled) Object.assign(tensor, { bytes: tensor.bytes?.slice(), filled: undefined });
      returnedRequests.set(error, message.request);
    }
    pending?.reject(error);
    if (error.code === "device-lost") this.#noteLoss(error);
  }

  #noteLoss(error: WeftError): void {
    if (this.stale) return;
    this.stale = true;
    this.#onLoss(error);
  }
}
