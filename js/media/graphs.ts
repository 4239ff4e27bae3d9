// The module that builds steps as graphs, and the models that are made of those.

import * as media from "weft-media";
import { internal, type Model, type Runtime, WeftError } from "../index.js";

/** A page that sees many sizes of image keeps the graphs of the latest. */
const MOST_GRAPHS = 8;

export async function loadMedia(runtime: Runtime): Promise<typeof media> {
  const module = await runtime.module("media.wasm", () => new URL("./media.wasm", import.meta.url));
  await media.default({ module_or_path: module });
  return media;
}

export function checkRuntime(runtime: Runtime): void {
  internal.ensureArgument(runtime instanceof internal.Runtime, "runtime must be a runtime: await createRuntime().");
}

/** The given runtime, or else the default one, once it has started. */
export async function started(runtime = internal.sharedRuntime({})): Promise<Runtime> {
  checkRuntime(runtime);
  await runtime.connection().ready;
  return runtime;
}

interface Entry<Made> {
  made: Promise<Made>;
  users: number;
}

/** What has been built for each description. Nothing is disposed while it is in use. */
export class Graphs<Made extends Pick<Model, "dispose">> {
  readonly #entries = new Map<string, Entry<Made>>();
  #isDisposed = false;

  async use<Result>(
    description: unknown,
    make: () => Promise<Made>,
    work: (made: Made) => Promise<Result>,
  ): Promise<Result> {
    if (this.#isDisposed) throw new WeftError("disposed", "It has been disposed. Create it again.");
    const key = JSON.stringify(description);
    const entry = this.#entries.get(key) ?? { made: make(), users: 0 };
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    entry.users++;
    try {
      const made = await entry.made.catch((error: unknown) => {
        this.#entries.delete(key);
        throw error;
      });
      return await work(made);
    } finally {
      entry.users--;
      await this.#trim();
    }
  }

  dispose(): Promise<void> {
    this.#isDisposed = true;
    return this.#trim();
  }

  async #trim(): Promise<void> {
    const oldest = [...this.#entries].slice(0, this.#isDisposed ? undefined : -MOST_GRAPHS);
    const idle = oldest.filter(([, { users }]) => users === 0);
    for (const [key] of idle) this.#entries.delete(key);
    await Promise.allSettled(idle.map(async ([, { made }]) => (await made).dispose()));
  }
}

export async function loadGraph(runtime: Runtime, build: (module: typeof media) => Uint8Array): Promise<Model> {
  const module = await loadMedia(runtime);
  return runtime.load(
    WeftError.guard(() => build(module)),
    { separateDimensions: true },
  );
}
