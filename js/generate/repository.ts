// A model's files, in the layout that ONNX exports are published in.

import {
  internal,
  type LoadOptions,
  type Model,
  type Runtime,
  type RuntimeOptions,
  type StandaloneLoadOptions,
  WeftError,
} from "../index.js";
import { checkRuntime } from "../media/graphs.js";

/** A Hugging Face name such as "Xenova/all-MiniLM-L6-v2"; a folder's URL or path, such as "./model"; or its files. */
export type RepositorySource = string | URL | Iterable<File>;

export interface RepositoryOptions extends Omit<StandaloneLoadOptions, "outputs"> {
  /** The model within the repository, such as "onnx/model_fp16.onnx". */
  file?: string;
  /** For a name: the branch or commit, and the hub's address. */
  revision?: string;
  hub?: string;
  runtime?: Runtime;
}

const HUB = "https://huggingface.co";

function filesByPath(source: Iterable<File>): Map<string, File> {
  const files = Array.from(source ?? []);
  internal.ensureArgument(
    files.length > 0 && files.every((file) => typeof file?.name === "string"),
    "A repository is a name, a folder's URL, or a list of that folder's files.",
  );
  return new Map(files.map((file) => [file.webkitRelativePath?.replace(/^[^/]*\//, "") || file.name, file]));
}

export class Repository {
  readonly runtime: Runtime;
  readonly #place: URL | Map<string, File>;
  readonly #options: RepositoryOptions;

  constructor(source: RepositorySource, options: RepositoryOptions) {
    const { hub = HUB, revision = "main", runtime = internal.sharedRuntime(options as RuntimeOptions) } = options;
    checkRuntime(runtime);
    this.runtime = runtime;
    this.#options = options;
    if (typeof source === "string" || source instanceof URL) {
      const isName = typeof source === "string" && /^\w[\w.-]*\/\w[\w.-]*$/.test(source);
      this.#place = internal.resolveLocation(
        isName ? `${hub.replace(/\/$/, "")}/${source}/resolve/${encodeURIComponent(revision)}` : source,
      );
      this.#place.pathname = this.#place.pathname.replace(/\/?$/, "/");
    } else {
      this.#place = filesByPath(source);
    }
  }

  async required(path: string): Promise<Blob> {
    const { headers, fetch, retries, cache, signal, onProgress } = this.#options;
    return internal.readBlob(this.#locate(path), { headers, fetch, retries, cache, signal, onProgress });
  }

  /** Undefined where the repository has no such file. */
  optional(path: string): Promise<Blob | undefined> {
    return this.required(path).catch((error: unknown) => {
      if (!this.#isAbsent(error)) throw error;
      return undefined;
    });
  }

  async json<Contents>(path: string): Promise<Partial<Contents> | undefined> {
    const text = await (await this.optional(path))?.text();
    try {
      return JSON.parse(text ?? "null") ?? undefined;
    } catch (cause) {
      throw new WeftError("invalid-model", `${path} is not JSON: ${internal.messageOf(cause)}`, { cause });
    }
  }

  /** Loads the chosen file, or else the first of these that exists. */
  async model(usual: string[], settings: LoadOptions): Promise<Model> {
    const [path = "", ...others] = this.#options.file === undefined ? usual : [this.#options.file];
    const folder = path.replace(/[^/]*$/, "");
    const beside = this.#place instanceof Map ? [...this.#place].filter(([name]) => name.startsWith(folder)) : [];
    const externalData = {
      ...Object.fromEntries(beside.map(([name, file]) => [name.slice(folder.length), file])),
      ...this.#options.externalData,
    };
    try {
      return await this.runtime.load(this.#locate(path), { ...settings, ...this.#options, externalData });
    } catch (error) {
      if (others.length === 0 || !this.#isAbsent(error)) throw error;
      return this.model(others, settings);
    }
  }

  /** Offline, a file that was never cached cannot be told from one that does not exist. */
  #isAbsent(error: unknown): boolean {
    const isOffline =
      Boolean(this.#options.cache) &&
      globalThis.navigator?.onLine === false &&
      internal.hasCode(error, "download-failed");
    return isOffline || error instanceof internal.Refusal || internal.hasCode(error, "file-unreadable", "html-page");
  }

  #locate(path: string): URL | File {
    if (this.#place instanceof URL) return new URL(path + this.#place.search, this.#place);
    const file = this.#place.get(path);
    if (!file)
      throw new WeftError("file-unreadable", `The folder has no ${path}. Choose the folder of an ONNX export.`);
    return file;
  }
}
