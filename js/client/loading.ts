// Streams a model's files into the host's loader, as often as the model has to be loaded.

import { checkCounts, checkNames, isCount, isRecord } from "../checks.js";
import { ensureArgument, hasCode, messageOf, WeftError } from "../errors.js";
import type { Bytes, Description, Handle, LoaderOptions } from "../protocol.js";
import { verified } from "../sources/checksum.js";
import { Refusal } from "../sources/download.js";
import { openSource } from "../sources/open.js";
import {
  type DownloadOptions,
  type ModelSource,
  type OpenFile,
  type ReadOptions,
  resolveSource,
  type Source,
  siblingOf,
} from "../sources/source.js";
import type { Backend, Inspection, Tuning } from "../types.js";
import type { Connection } from "./connection.js";
import { type CustomOperator, describeOperator } from "./operators.js";

export type ExternalData = ModelSource | { source: ModelSource; sha256?: string };

export interface LoadOptions extends DownloadOptions, ReadOptions {
  /** The model file's SHA-256, in hexadecimal. */
  sha256?: string;
  /** External data files by the location that the model gives. Any other is looked for beside the model. */
  externalData?: Readonly<Record<string, ExternalData>>;
  /** Fixes symbolic dimensions by name. */
  dimensions?: Record<string, number>;
  /** Lets axes that share a name differ in size, for a model that names them carelessly. */
  separateDimensions?: boolean;
  /** Any tensors of the graph, to be the outputs in place of the model's own. What they do not need is dropped. */
  outputs?: readonly string[];
  /** Kernels that carry operators out, by domain and name: `"com.example.Twiddle"`. WebGPU only. */
  operators?: Readonly<Record<string, CustomOperator>>;
  /** What `model.tune` chose on this device. */
  tuning?: Tuning;
  /** Outputs of which only the last position along the second axis is computed. @internal */
  lastOnly?: string[];
}

export interface Compiled extends Description {
  connection: Connection;
  handle: Handle;
  reasons: string[];
  times: { download: number; compilation: number };
}

/** Chunks sent ahead of the loader: enough to keep it busy, few enough to copy within a frame. */
const CHUNKS_AHEAD = 8;
/** A file that changes under a download is read again from its start, this many times. */
const RESTARTS = 2;

/** One pass over the files. */
interface Pass extends ReadOptions {
  connection: Connection;
  loader: Handle;
  files: Map<string | undefined, OpenFile>;
}

async function feed(file: OpenFile, send: (chunk: Bytes, offset: number) => Promise<void>): Promise<void> {
  const sent: Promise<void>[] = [];
  let offset = 0;
  for await (const chunk of file.chunks) {
    const { length } = chunk;
    const answer = send(chunk, offset);
    // A refusal is reported in its turn below; until then it must not count as unhandled.
    answer.catch(() => {});
    offset += length;
    if (sent.push(answer) > CHUNKS_AHEAD) await sent.shift();
  }
  for (const answer of sent) await answer;
}

function externalSource(data: ExternalData): Source {
  return typeof data === "object" && data && "source" in data
    ? resolveSource(data.source, data.sha256)
    : resolveSource(data);
}

export class ModelFiles {
  readonly #model: Source;
  readonly #external: Map<string, Source>;
  readonly #download: DownloadOptions;
  readonly #settings: LoaderOptions;
  readonly #operators: [string, CustomOperator][];
  /** Each file's version when the model first loaded, by location. A reload must find the same. */
  readonly #versions = new Map<string | undefined, string | undefined>();

  constructor(source: ModelSource, options: LoadOptions) {
    const { sha256, externalData = {}, dimensions, separateDimensions, outputs, tuning, lastOnly } = options;
    const { headers, fetch, retries, cache } = options;
    checkNames(outputs, "outputs");
    checkCounts(dimensions, "dimensions");
    ensureArgument(isCount(retries ?? 0), `retries must be a whole number, not ${retries}.`);
    ensureArgument(isRecord(externalData), 'externalData is an object of sources by location: { "model.data": url }.');
    this.#model = resolveSource(source, sha256);
    this.#external = new Map(Object.entries(externalData).map(([location, data]) => [location, externalSource(data)]));
    this.#download = { headers, fetch, retries, cache };
    this.#settings = {
      dimensions: { ...dimensions },
      separateDimensions,
      outputs: outputs && [...outputs],
      tuning,
      lastOnly,
    };
    this.#operators = Object.entries(options.operators ?? {});
  }

  retune(tuning: Tuning): void {
    this.#settings.tuning = tuning;
  }

  inspect(connection: Connection, options: ReadOptions): Promise<Inspection> {
    return this.#read(connection, options, async (pass) => {
      await this.#pushModel(pass, "wasm");
      return connection.call("inspect", { loader: pass.loader }, { signal: pass.signal });
    });
  }

  async compile(connection: Connection, options: ReadOptions, cpuReason?: string): Promise<Compiled> {
    const outcome = await this.#read(connection, options, async (pass) => {
      const started = performance.now();
      const { locations, needsCpu } = await this.#pushModel(pass, cpuReason === undefined ? undefined : "wasm");
      if (needsCpu !== undefined && cpuReason === undefined) return needsCpu;
      for (const location of locations) await this.#pushExternal(pass, location);

      const download = performance.now() - started;
      const handle = connection.newHandle();
      const request = { loader: pass.loader, model: handle, isLocal: connection.isLocal };
      const description = await connection.call("compile", request, { signal: pass.signal }).catch((error: unknown) => {
        void connection.release(handle);
        throw error;
      });
      const times = { download, compilation: performance.now() - started - download };
      return { ...description, connection, handle, times, reasons: cpuReason === undefined ? [] : [cpuReason] };
    });
    return typeof outcome === "string" ? this.compile(connection, options, outcome) : outcome;
  }

  /** Lends `use` a loader's handle, and tidies up after it. */
  async #read<T>(
    connection: Connection,
    { signal, onProgress }: ReadOptions,
    use: (pass: Pass) => Promise<T>,
  ): Promise<T> {
    for (let restarts = 0; ; restarts++) {
      const pass: Pass = { connection, signal, onProgress, loader: connection.newHandle(), files: new Map() };
      let accepted = false;
      try {
        const result = await use(pass);
        accepted = true;
        for (const [location, file] of pass.files) this.#versions.set(location, file.version);
        return result;
      } catch (error) {
        if (!hasCode(error, "model-changed") || restarts === RESTARTS) throw error;
      } finally {
        void connection.release(pass.loader);
        await Promise.all([...pass.files.values()].map((file) => file.close(accepted)));
      }
    }
  }

  async #open(pass: Pass, source: Source, location?: string): Promise<OpenFile> {
    const file = verified(
      await openSource(source, { ...this.#download, signal: pass.signal, onProgress: pass.onProgress }),
      source,
    );
    pass.files.set(location, file);
    if (this.#versions.has(location) && !source.sha256 && this.#versions.get(location) !== file.version) {
      throw new WeftError("model-changed", `${source.name} has changed since the model was loaded. Load it anew.`);
    }
    return file;
  }

  async #pushModel(pass: Pass, backend: Backend | undefined) {
    const { connection, loader, signal } = pass;
    const file = await this.#open(pass, this.#model);
    const operators = this.#operators.map(([name, operator]) => describeOperator(name, operator));
    const isShared = this.#operators.every(([, { kernel }]) => kernel.runtime.connection() === connection);
    ensureArgument(isShared, "An operator's kernel is on another runtime. Load the model with kernel.runtime.load.");
    const options = { ...this.#settings, backend, operators };
    // The download runs on while the engine starts; the first answer awaited is still this one.
    const opened = connection.call("open", { loader, options }, { signal });
    opened.catch(() => {});
    await feed(file, (chunk) => {
      const pushed = connection.call("push", { loader, chunk }, { signal, transfer: [chunk.buffer] });
      return Promise.all([opened, pushed]).then(() => {});
    });
    await opened;
    return connection.call("finish", { loader }, { signal });
  }

  async #pushExternal(pass: Pass, location: string): Promise<void> {
    const { connection, loader, signal } = pass;
    const remedy = `Pass it in the externalData option, under ${JSON.stringify(location)}.`;
    const missing = (why: string, cause?: unknown) =>
      new WeftError("missing-external-data", `The model keeps weights in another file. ${why} ${remedy}`, { cause });

    const source = this.#external.get(location) ?? siblingOf(this.#model, location);
    if (!source) throw missing("It was given as data, so there is no folder to look in.");
    try {
      await feed(await this.#open(pass, source, location), (chunk, offset) =>
        connection.call("pushExternal", { loader, location, offset, chunk }, { signal, transfer: [chunk.buffer] }),
      );
    } catch (error) {
      const isAbsent = error instanceof Refusal || hasCode(error, "file-unreadable", "html-page");
      throw isAbsent ? missing(messageOf(error), error) : error;
    }
  }
}
