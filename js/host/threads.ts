// The CPU's pool: how the engine starts and messages its threads, and what each of them does with a message.

import { builtin, isNode } from "../platform.js";
import { type Channel, canStartWorkers, startWorker } from "../workers.js";

export type ToThread =
  | { kind: "join"; driver: WebAssembly.Module; memory: WebAssembly.Memory; scratch: number }
  | { kind: "install"; module: WebAssembly.Module; slots: number[] }
  | { kind: "drive"; values: number[] };

export class ThreadPool {
  readonly #script: URL;
  readonly #threads: Channel<ToThread>[] = [];

  constructor(script: URL) {
    this.#script = script;
  }

  get cores(): number {
    return isNode ? builtin("node:os").availableParallelism() : navigator.hardwareConcurrency;
  }

  get obstacle(): string | undefined {
    if (!canStartWorkers) return "no worker can be started from here";
    if (globalThis.document) return "a page's own thread may not wait for others. Leave out `worker: false`";
    if (typeof SharedArrayBuffer !== "undefined" && globalThis.crossOriginIsolated !== false) return undefined;
    if (globalThis.crossOriginIsolated) return "this browser has no SharedArrayBuffer, even on an isolated page";
    return "the page is not cross-origin isolated. Serve it with the headers Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp";
  }

  /** Waits for every thread, since a worker never starts while its parent is busy. */
  async start(driver: WebAssembly.Module, memory: WebAssembly.Memory, scratches: number[]): Promise<void> {
    const start = (scratch: number) =>
      new Promise((receive, broken) => {
        const thread = startWorker<unknown, ToThread>(this.#script, { receive, broken });
        this.#threads.push(thread);
        thread.post({ kind: "join", driver, memory, scratch });
      });
    await Promise.all(scratches.map(start));
    for (const thread of this.#threads) thread.keepAlive?.(false);
  }

  post(message: ToThread): void {
    for (const thread of this.#threads) thread.post(message);
  }

  close(): void {
    for (const thread of this.#threads.splice(0)) thread.close();
  }
}

const NO_BUDGET = -1;

/** Makes this worker a thread of a pool, and gives its handler for later messages. */
export function joinPool({
  driver,
  memory,
  scratch,
}: Extract<ToThread, { kind: "join" }>): (message: ToThread) => void {
  const table = new WebAssembly.Table({ element: "anyfunc", initial: 0 });
  const imports = { env: { memory, table }, Math: Math as unknown as WebAssembly.ModuleImports };
  const drive = new WebAssembly.Instance(driver, imports).exports.drive as (...values: number[]) => number;
  return (message) => {
    if (message.kind === "drive") drive(...message.values, scratch, NO_BUDGET);
    if (message.kind !== "install") return;
    const { exports } = new WebAssembly.Instance(message.module, imports);
    for (const [number, slot] of message.slots.entries()) {
      table.grow(Math.max(0, slot + 1 - table.length));
      table.set(slot, exports[number]);
    }
  };
}
