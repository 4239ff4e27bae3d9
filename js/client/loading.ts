// Streams a model's files into the host's loader, as often as the model has to be loaded.

import { checkCounts, checkNames, isRecord } from "../checks.js";
import { ensureArgument, hasCode, messageOf, WeftError } from "../errors.js";
import {
  type Bytes,
  type Description,
  type Handle,
  type Labelling,
  type LoaderOptions,
  type Outline,
  OWN_FILE,
} from "../protocol.js";
import { verified } from "../sources/checksum.js";
import { describeSource, type OpenOptions, openSource, restarting, withCache } from "../sources/open.js";
import { Refusal } from "../sources/request.js";
import type { Snapshot } from "../sources/snapshot.js";
import {
  type DownloadOptions,
  downloadOptions,
  isRemote,
  type ModelSource,
  type OpenFile,
  type ReadOptions,
  resolveSource,
  type Source,
  siblingOf,
} from "../sources/source.js";
import type { Backend, Inspection, Tuning } from "../types.js";
import { compileModule, locateAsset } from "./assets.js";
import type { Connection } from "./connection.js";
import { labelPorts } from "./labels.js";
import { type CustomOperator, describeOperator } from "./operators.js";
import { outlineOf } from "./outline.js";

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
  /** Kernels that carry operators out, by domain and name: `"com.example.Twiddle"`. */
  operators?: Readonly<Record<string, CustomOperator>>;
  /** What `model.tune` chose on this device. */
  tuning?: Tuning;
  /** Outputs of which only the last position along the second axis is computed. @internal */
  lastOnly?: string[];
  /** Of the repository that the model is part of. @internal */
  snapshot?: Snapshot;
  /** Inputs of one bool that every run feeds with this value, so that the branches on them fold. @internal */
  flags?: Record<string, boolean>;
}

/** The version in which each file was read. */
type Versions = [Source, string | undefined][];

export interface Compiled extends Description {
  versions: Versions;
  connection: Connection;
  handle: Handle;
  reasons: string[];
  times: { download: number; compilation: number };
  /** Gives up one user's hold on it. */
  release(): Promise<void>;
}

/** Chunks sent ahead of the loader: enough to keep it busy, few enough to copy within a frame. */
const CHUNKS_AHEAD = 8;

/** One pass over the files. */
interface Pass {
  connection: Connection;
  options: OpenOptions;
  loader: Handle;
  files: Map<Source, OpenFile>;
}

type Send = (chunk: Bytes, offset: number) => Promise<void>;

async function feed(file: OpenFile, send: Send): Promise<void> {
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

function isSameSource(a: Source, b: Source | undefined): boolean {
  const identity = ({ content, sha256 }: Source) => {
    if (content instanceof Uint8Array) return [sha256, content.buffer, content.byteOffset, content.length];
    return [sha256, content instanceof URL ? content.href : content];
  };
  return b !== undefined && identity(a).every((part, place) => part === identity(b)[place]);
}

export class ModelFiles {
  readonly #model: Source;
  readonly #external: Map<string, Source>;
  readonly #download: DownloadOptions;
  readonly #settings: LoaderOptions;
  readonly #operators: [string, CustomOperator][];
  /** Each file's version when the model first loaded. A reload must find the same. */
  #versions: Versions = [];
  /** Set once the file is seen to need ml.wasm, which takes it whole. */
  #isExpanded = false;

  constructor(source: ModelSource, options: LoadOptions) {
    const { sha256, externalData = {}, dimensions, separateDimensions, outputs, tuning, lastOnly } = options;
    ensureArgument(!options.onProgress || typeof options.onProgress === "function", "onProgress must be a function.");
    checkNames(outputs, "outputs");
    checkCounts(dimensions, "dimensions");
    ensureArgument(isRecord(externalData), 'externalData is an object of sources by location: { "model.data": url }.');
    this.#model = resolveSource(source, sha256);
    this.#external = new Map(Object.entries(externalData).map(([location, data]) => [location, externalSource(data)]));
    this.#download = downloadOptions(options);
    this.#settings = {
      dimensions: { ...dimensions },
      separateDimensions,
      outputs: outputs && [...outputs],
      tuning,
      lastOnly,
      flags: options.flags,
    };
    this.#operators = Object.entries(options.operators ?? {});
  }

  pin({ versions }: Compiled): void {
    this.#versions = versions;
  }

  retune(tuning: Tuning): void {
    this.#settings.tuning = tuning;
  }

  /** Whether the two would make the same model, as long as their files do not change. */
  equals(other: ModelFiles): boolean {
    const text = (files: ModelFiles) =>
      JSON.stringify([files.#settings, files.#download.cache, [...new Headers(files.#download.headers)]]);
    const sameOperator = ([name, operator]: [string, CustomOperator], place: number) =>
      other.#operators[place]?.[0] === name && other.#operators[place][1] === operator;
    return (
      isSameSource(this.#model, other.#model) &&
      this.#download.fetch === other.#download.fetch &&
      this.#external.size === other.#external.size &&
      [...this.#external].every(([location, source]) => isSameSource(source, other.#external.get(location))) &&
      this.#operators.length === other.#operators.length &&
      this.#operators.every(sameOperator) &&
      text(this) === text(other)
    );
  }

  /** Whether an equal load was made of the versions that this one would read. */
  async canShare({ versions }: Compiled, options: OpenOptions, wereReadJustNow: boolean): Promise<boolean> {
    const isCurrent = async ([source, version]: Versions[number]) => {
      if (source.sha256) return true;
      const own = this.#versionOf(source);
      if (own) return own[1] === version;
      // A snapshot has to hear of each of its files.
      if (wereReadJustNow && !options.snapshot) return true;
      const now = await describeSource(source, { ...options, retries: 0 }).catch(() => undefined);
      return version !== undefined && now?.version === version;
    };
    return (await Promise.all(versions.map(isCurrent))).every(Boolean);
  }

  /** Gives `load` the options with which to read the files. With the cache on, it may be called again. */
  withOptions<T>(
    { signal, onProgress, snapshot }: OpenOptions,
    load: (options: OpenOptions) => Promise<T>,
    discard?: (result: T) => unknown,
  ): Promise<T> {
    const root = [this.#model, ...this.#external.values()].find(isRemote);
    const isReload = this.#versions.length > 0;
    const options = { ...this.#download, signal, onProgress, snapshot };
    return withCache(root, { ...options, trust: isReload ? "unasked" : "meanwhile" }, load, discard);
  }

  inspect(connection: Connection, options: OpenOptions): Promise<Inspection> {
    return this.#read(connection, options, async (pass) => {
      await this.#pushModel(pass, "wasm");
      return connection.call("inspect", { loader: pass.loader }, { signal: options.signal });
    });
  }

  /** Reads every file and compiles nothing. The model's own is parsed, since only it names the others. */
  prefetch(connection: Connection, options: OpenOptions): Promise<void> {
    return this.#read(connection, options, async (pass) => {
      const { locations } = await this.#pushModel(pass, "wasm");
      for (const location of locations) await this.#readExternal(pass, location, async () => {});
    });
  }

  async compile(connection: Connection, options: OpenOptions, cpuReason?: string): Promise<Compiled> {
    const { signal } = options;
    const outcome = await this.#read(connection, options, async (pass) => {
      const { loader } = pass;
      const started = performance.now();
      const backend = cpuReason === undefined ? undefined : "wasm";
      const outline = backend || this.#isExpanded ? undefined : this.#outline(connection);
      const { locations, needsCpu, needsExpansion, labelling } = await this.#pushModel(pass, backend, outline);
      if (needsExpansion && !labelling) {
        this.#isExpanded = true;
        return cpuReason;
      }
      if (needsCpu !== undefined && cpuReason === undefined) return needsCpu;
      for (const location of locations) {
        await this.#readExternal(pass, location, (chunk, offset) =>
          connection.call("pushExternal", { loader, location, offset, chunk }, { signal, transfer: [chunk.buffer] }),
        );
      }
      const download = performance.now() - started;

      const handle = connection.newHandle();
      const release = () => connection.release(handle);
      const request = { loader, model: handle, isLocal: connection.isLocal };
      const description = await connection.call("compile", request, { signal }).catch((error: unknown) => {
        void release();
        throw error;
      });
      const times = { download, compilation: performance.now() - started - download };
      const reasons = cpuReason === undefined ? [] : [cpuReason];
      const versions: Versions = [...pass.files].map(([source, file]) => [source, file.version]);
      const outputs = labelPorts(description.outputs, labelling);
      return { ...description, outputs, connection, handle, release, times, reasons, versions };
    });
    return typeof outcome === "object" ? outcome : this.compile(connection, options, outcome);
  }

  /** Lends `use` a loader's handle, and tidies up after it. */
  #read<T>(connection: Connection, options: OpenOptions, use: (pass: Pass) => Promise<T>): Promise<T> {
    return restarting(async () => {
      const pass: Pass = { connection, options, loader: connection.newHandle(), files: new Map() };
      let accepted = false;
      try {
        const result = await use(pass);
        accepted = true;
        return result;
      } finally {
        void connection.release(pass.loader);
        await Promise.all([...pass.files.values()].map((file) => file.close(accepted)));
      }
    });
  }

  #versionOf(source: Source) {
    return this.#versions.find(([known]) => isSameSource(known, source));
  }

  async #readFile(pass: Pass, source: Source, send: Send): Promise<void> {
    const first = source.sha256 ? undefined : this.#versionOf(source);
    const ensureSame = (version: string | undefined) => {
      if (first && first[1] !== version)
        throw new WeftError("model-changed", `${source.name} has changed since the model was loaded. Load it anew.`);
    };

    const file = verified(await openSource(source, pass.options), source);
    pass.files.set(source, file);
    if (first && source.content instanceof Uint8Array) ensureSame((await describeSource(source, {}))?.version);
    else ensureSame(file.version);
    await feed(file, send);
    ensureSame(file.version);
  }

  /** Only a GPU compiles in the background, and only a file in memory can be skimmed at no cost. */
  #outline(connection: Connection): Outline | undefined {
    const { content } = this.#model;
    return connection.mayHaveGpu && content instanceof Uint8Array ? outlineOf(content) : undefined;
  }

  async #pushModel(pass: Pass, backend: Backend | undefined, outline?: Outline) {
    const { connection, loader } = pass;
    const { signal } = pass.options;
    const operators = await Promise.all(
      this.#operators.map(([name, operator]) => describeOperator(name, operator, backend)),
    );
    const isShared = this.#operators.every(([, { kernel }]) => kernel.runtime.connection() === connection);
    ensureArgument(isShared, "An operator's kernel is on another runtime. Load the model with kernel.runtime.load.");

    // The download runs on while the engine starts; the first answer awaited is still this one.
    const opened = connection.call("open", { loader, options: { ...this.#settings, backend, operators } }, { signal });
    opened.catch(() => {});
    const push = async (chunk: Bytes, gaps?: number[]) => {
      const pushed = connection.call("push", { loader, chunk, gaps }, { signal, transfer: [chunk.buffer] });
      await Promise.all([opened, pushed]);
    };
    let labelling: Labelling | undefined;
    if (this.#isExpanded) labelling = await opened.then(() => this.#pushExpanded(pass));
    else if (outline) await push(outline.chunk, outline.gaps);
    else await this.#readFile(pass, this.#model, (chunk) => push(chunk));
    await opened;
    return { ...(await connection.call("finish", { loader }, { signal })), labelling };
  }

  async #pushExpanded(pass: Pass): Promise<Labelling> {
    const { connection, loader } = pass;
    const address = locateAsset(connection.assets, "ml.wasm", () => new URL("./ml.wasm", import.meta.url));
    const module = await compileModule(address);
    const chunks: Bytes[] = [];
    await this.#readFile(pass, this.#model, async (chunk) => void chunks.push(chunk));

    const request = { loader, file: new Blob(chunks), module, kept: this.#operators.map(([name]) => name) };
    return connection.call("expand", request, { signal: pass.options.signal });
  }

  async #readExternal(pass: Pass, location: string, send: Send): Promise<void> {
    if (location === OWN_FILE) return this.#readFile(pass, this.#model, send);

    const remedy = `Pass it in the externalData option, under ${JSON.stringify(location)}.`;
    const missing = (why: string, cause?: unknown) =>
      new WeftError("missing-external-data", `The model keeps weights in another file. ${why} ${remedy}`, { cause });

    const source = this.#external.get(location) ?? siblingOf(this.#model, location);
    if (!source) throw missing("It was given as data, so there is no folder to look in.");
    try {
      await this.#readFile(pass, source, send);
    } catch (error) {
      const isAbsent = error instanceof Refusal || hasCode(error, "file-unreadable", "html-page");
      throw isAbsent ? missing(messageOf(error), error) : error;
    }
  }
}
