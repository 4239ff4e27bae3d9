// The engine's side of the protocol: a queue that hands the engine one call at a time. It does not know its transport.

import * as bindings from "weft-bindings";
import { abortError, type ErrorCode, messageOf, WeftError } from "../errors.js";
import { nextTask } from "../platform.js";
import {
  buffersOf,
  type Call,
  type Failure,
  inputsOf,
  type Method,
  type Post,
  type RequestOf,
  type RunRequest,
  type RunResult,
  type ToClient,
  type ToHost,
  transferablesOf,
  type WaitingLoad,
  type WireTensor,
} from "../protocol.js";
import { withDawn } from "./dawn.js";
import { Objects } from "./objects.js";
import { ThreadPool } from "./threads.js";

/** The longest that a backlog of short calls keeps the host from hearing an abort or a more urgent call. */
const SLICE_MILLISECONDS = 10;

/** Calls that follow each other this closely are a tight loop. */
const LINGER_MILLISECONDS = 2;

/** A smaller buffer is quicker to allocate than to send back. */
const SMALLEST_SPARE = 1 << 18;

interface Waiting {
  call: Call;
  arrived: number;
}

function toFailure(error: unknown): Failure {
  const code = (error as { code?: unknown } | null)?.code;
  if (typeof code === "string") return { code: code as ErrorCode, message: messageOf(error) };
  return { code: "internal", message: `A fault in Weft; please report it: ${messageOf(error)}` };
}

export class Host {
  readonly #post: Post<ToClient>;
  readonly #queue: Waiting[] = [];
  #objects: Objects | undefined;
  #running: { id: number; cancelled: boolean } | undefined;
  #draining = false;
  #closed = false;
  #lingers = false;
  #idleSince = 0;
  /** Of the last call that found the host idle. */
  #lastArrival = 0;

  constructor(post: Post<ToClient>) {
    this.#post = post;
  }

  receive(message: ToHost): void {
    if (message.kind === "start") void this.#start(message);
    else if (message.kind === "cancel") this.#cancel(message.id);
    else if (!this.#answerAtOnce(message)) this.#enqueue(message);
  }

  /** A run's result with no wait, if nothing comes before it and it repeats its model's last. */
  replay(request: RunRequest): RunResult | undefined {
    try {
      return this.#draining ? undefined : this.#objects?.replay(request);
    } catch {
      // The usual way meets the same fault, and reports it.
      return undefined;
    }
  }

  /** Reports a fault after which the engine's state cannot be trusted. */
  crash(reason: unknown): void {
    this.#objects = undefined;
    const message = `The engine crashed (${messageOf(reason)}). The next call starts a new one; please report the model.`;
    this.#post({ kind: "fatal", failure: { code: "worker-crashed", message } });
  }

  /** Frees everything, once the running call has stopped. */
  close(): void {
    this.#closed = true;
    this.#queue.length = 0;
    if (this.#running) this.#running.cancelled = true;
    void this.#drain();
  }

  async #start({ build, module, options, script }: Extract<ToHost, { kind: "start" }>): Promise<void> {
    try {
      if (build !== BUILD_ID) {
        const message = `worker.js is from build ${BUILD_ID} of Weft, but the script is from ${build}. Deploy them together and clear stale caches.`;
        throw new WeftError("build-mismatch", message);
      }
      // Hosts in one thread share the bindings, which make one instance of the module.
      await bindings.default({ module_or_path: module });
      const started = performance.now();
      const pool = new ThreadPool(new URL(script));
      const engine = await bindings.Engine.create(withDawn(options, script), pool, () => this.#waitingLoad());
      this.#objects = new Objects(engine, () => this.#pause());
      this.#lingers =
        engine.info().backend === "webgpu" && "DedicatedWorkerGlobalScope" in globalThis && "scheduler" in globalThis;
      this.#post({ kind: "ready", info: engine.info(), deviceStart: performance.now() - started });
      void engine.gpuLost()?.then(() => this.#closed || this.#post({ kind: "lost" }));
      void this.#drain();
    } catch (error) {
      this.#post({ kind: "fatal", failure: toFailure(error) });
    }
  }

  /** The first load in the queue, if it has sent a chunk and needs none of the user's kernels. */
  #waitingLoad(): WaitingLoad | undefined {
    const requests = <M extends Method>(method: M) =>
      this.#queue.filter(({ call }) => call.method === method).map(({ call }) => call.request as RequestOf<M>);
    const [open] = requests("open");
    const push = requests("push").find(({ loader }) => loader === open?.loader);
    if (!open || !push || open.options.operators?.length) return undefined;
    return { options: open.options, chunk: push.chunk, gaps: push.gaps ?? [] };
  }

  #answerAtOnce({ id, method, request }: Call): boolean {
    const result = method === "run" && this.replay(request as RunRequest);
    if (result) this.#postResult(id, result, buffersOf((request as RunRequest).inputs));
    return Boolean(result);
  }

  #enqueue(call: Call): void {
    const ahead = this.#queue.findLastIndex((waiting) => waiting.call.priority >= call.priority);
    const arrived = performance.now();
    if (!this.#draining) this.#lastArrival = arrived;
    this.#queue.splice(ahead + 1, 0, { call, arrived });
    void this.#drain();
  }

  #cancel(id: number): void {
    if (this.#running?.id === id) this.#running.cancelled = true;
    const place = this.#queue.findIndex(({ call }) => call.id === id);
    if (place < 0) return;
    this.#queue.splice(place, 1);
    this.#post({ kind: "failure", id, failure: toFailure(abortError()) });
  }

  async #pause(): Promise<boolean> {
    await nextTask();
    return !this.#running?.cancelled;
  }

  async #drain(): Promise<void> {
    if (this.#draining) return;
    this.#draining = true;
    let sliceStart = performance.now();
    while (this.#objects) {
      const waiting = this.#queue.shift();
      if (!waiting) break;
      await this.#answer(this.#objects, waiting);
      if (performance.now() - sliceStart > SLICE_MILLISECONDS) {
        await nextTask();
        sliceStart = performance.now();
      }
    }
    this.#draining = false;
    this.#objects?.anticipate();
    if (this.#lingers) void this.#linger();
    if (this.#closed) {
      this.#objects?.free();
      this.#objects = undefined;
    }
  }

  /** Keeps the thread awake for the next call of a tight loop, which saves a tenth of a short run on the GPU. */
  async #linger(): Promise<void> {
    const since = performance.now();
    const isTight = this.#lastArrival - this.#idleSince < LINGER_MILLISECONDS;
    this.#idleSince = since;
    while (isTight && this.#lastArrival <= since && performance.now() - since < LINGER_MILLISECONDS)
      await scheduler.postTask(() => {}, { priority: "background" });
  }

  async #answer(objects: Objects, { call, arrived }: Waiting): Promise<void> {
    const { id, method, request } = call;
    this.#running = { id, cancelled: false };
    const queueing = performance.now() - arrived;
    const work = request && ("inputs" in request || "stages" in request) ? request : undefined;
    try {
      const answer = await objects[method](request as never);
      const result = method === "measure" ? { ...(answer as object), queueing } : answer;
      const given = request && "chunk" in request ? [request.chunk.buffer] : work ? buffersOf(inputsOf(work)) : [];
      this.#postResult(id, result, given);
    } catch (error) {
      if (error instanceof WebAssembly.RuntimeError) return this.crash(error);
      const failure = toFailure(error);
      const returned = failure.code === "device-lost" && work && !("grid" in work) ? work : undefined;
      this.#post({ kind: "failure", id, failure, request: returned }, returned && transferablesOf(returned));
    } finally {
      this.#running = undefined;
    }
  }

  /** `given` are the buffers that came with the call. */
  #postResult(id: number, result: unknown, given: ArrayBuffer[]): void {
    const { tensors, bitmap } = Object(result) as { tensors?: WireTensor[]; bitmap?: ImageBitmap };
    const spent = given.filter(({ byteLength }) => byteLength >= SMALLEST_SPARE);
    const results = Array.isArray(tensors) ? buffersOf(tensors) : [];
    this.#post({ kind: "result", id, result, spent }, [...results, ...spent, ...(bitmap ? [bitmap] : [])]);
  }
}
