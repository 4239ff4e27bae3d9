// A download that tries again after a failure, and resumes where it stopped if the file is still the same.

import { abortError, messageOf, throwIfAborted, WeftError } from "../errors.js";
import type { Bytes } from "../protocol.js";
import { blank } from "../spares.js";
import { CHUNK_BYTES, type DownloadOptions, type OpenFile, type ReadOptions } from "./source.js";

const DEFAULT_RETRIES = 3;
const FIRST_DELAY_MILLISECONDS = 250;
const LONGEST_DELAY_MILLISECONDS = 8000;

type Options = DownloadOptions & ReadOptions;

/** The server answered, and asking again would not change its answer. */
export class Refusal extends WeftError {}

/** Compression often weakens an ETag, and a range comes uncompressed. Another origin shows its ETag only by choice. */
function versionOf({ headers }: Response): string | undefined {
  return headers.get("etag")?.replace(/^W\//, "") ?? headers.get("last-modified") ?? undefined;
}

/** The length of the body once decoded, or a guess at it: another origin's Content-Encoding is hidden. */
function lengthOf({ headers }: Response): number | undefined {
  const length = headers.get("content-length");
  return length === null || headers.has("content-encoding") ? undefined : Number(length);
}

function sleep(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, milliseconds);
    signal.addEventListener("abort", wake);
  });
}

/** Gathers the network's small pieces, which may share buffers, into chunks. */
async function* gather(pieces: AsyncIterable<Uint8Array>): AsyncGenerator<Bytes> {
  let chunk = blank(CHUNK_BYTES);
  let filled = 0;
  for await (let piece of pieces) {
    while (piece.length > 0) {
      const taken = Math.min(piece.length, CHUNK_BYTES - filled);
      chunk.set(piece.subarray(0, taken), filled);
      piece = piece.subarray(taken);
      filled += taken;
      if (filled < CHUNK_BYTES) break;
      yield chunk;
      chunk = blank(CHUNK_BYTES);
      filled = 0;
    }
  }
  if (filled > 0) yield chunk.slice(0, filled);
}

class Download {
  readonly #name: string;
  readonly #url: URL;
  readonly #options: Options;
  readonly #controller = new AbortController();
  #failures = 0;

  constructor(name: string, url: URL, options: Options) {
    this.#name = name;
    this.#url = url;
    this.#options = options;
    options.signal?.addEventListener("abort", this.close);
  }

  readonly close = async (): Promise<void> => {
    this.#options.signal?.removeEventListener("abort", this.close);
    this.#controller.abort();
  };

  async request(offset: number): Promise<Response> {
    const { fetch = globalThis.fetch, cache } = this.#options;
    for (;;) {
      let failure: unknown;
      try {
        const headers = new Headers(this.#options.headers);
        // No If-Range, which would cost another origin a preflight; the answer's version is compared instead.
        if (offset > 0) headers.set("range", `bytes=${offset}-`);
        const init: RequestInit = { headers, signal: this.#controller.signal };
        const response = await fetch(this.#url.href, cache || offset > 0 ? { ...init, cache: "no-store" } : init);
        const { status } = response;
        if (response.ok || (status === 416 && offset > 0)) return response;
        response.body?.cancel().catch(() => {});
        failure = `HTTP ${status}`;
        if (status < 500 && status !== 408 && status !== 429) {
          throw new Refusal(
            "download-failed",
            `Could not download ${this.#name}: ${failure}. Check the address and its access rights.`,
          );
        }
      } catch (error) {
        if (error instanceof Refusal) throw error;
        failure = error;
      }
      await this.#backOff(failure);
    }
  }

  async *pieces(first: Response): AsyncGenerator<Uint8Array> {
    const { onProgress } = this.#options;
    let total = lengthOf(first);
    let loaded = 0;
    let position = 0;
    let reader = first.body?.getReader();
    while (reader) {
      const step = await reader.read().catch((failure: unknown) => ({ failure }));
      throwIfAborted(this.#options.signal);
      if ("failure" in step) {
        await this.#backOff(step.failure);
        const response = await this.request(loaded);
        position = this.#resumePoint(first, response, loaded);
        reader = response.body?.getReader();
        continue;
      }
      if (step.done) break;
      const fresh = step.value.subarray(Math.max(0, loaded - position));
      position += step.value.length;
      if (fresh.length === 0) continue;
      loaded += fresh.length;
      this.#failures = 0;
      if (total !== undefined && loaded > total) total = undefined;
      onProgress?.({ file: this.#name, loaded, total });
      yield fresh;
    }
    if (total !== loaded) onProgress?.({ file: this.#name, loaded, total: loaded });
  }

  /** Where in the file a response's body starts: a server that ignores ranges sends it all again. */
  #resumePoint(first: Response, response: Response, loaded: number): number {
    const start = response.status === 206 ? Number(response.headers.get("content-range")?.match(/\d+/) ?? loaded) : 0;
    const version = versionOf(first);
    if (response.ok && start <= loaded && version !== undefined && version === versionOf(response)) return start;
    const message = `The download of ${this.#name} keeps breaking, and the server does not show that the file stays the same. Try again, or serve it with an ETag.`;
    throw new WeftError("model-changed", message);
  }

  async #backOff(cause: unknown): Promise<void> {
    const { retries = DEFAULT_RETRIES, signal } = this.#options;
    throwIfAborted(signal);
    if (this.#failures >= retries) {
      const message = `Could not download ${this.#name}: ${messageOf(cause)}. Check the connection, and CORS if it is on another origin.`;
      throw new WeftError("download-failed", message, { cause });
    }
    const delay = Math.min(FIRST_DELAY_MILLISECONDS * 2 ** this.#failures++, LONGEST_DELAY_MILLISECONDS);
    await sleep(delay, this.#controller.signal);
    if (this.#controller.signal.aborted) throw abortError(signal);
  }
}

/** Weights have no signature, so a server's fallback page would otherwise pass for an external data file. */
async function* refusingPages(name: string, response: Response, chunks: AsyncIterable<Bytes>) {
  let isSuspect = response.headers.get("content-type")?.startsWith("text/html");
  for await (const chunk of chunks) {
    if (isSuspect && /^\s*<[!a-z]/i.test(new TextDecoder().decode(chunk.subarray(0, 256)))) {
      throw new WeftError(
        "html-page",
        `${name} is an HTML page, not a model's file. Check the address: it must give the raw file.`,
      );
    }
    isSuspect = false;
    yield chunk;
  }
}

export async function download(name: string, url: URL, options: Options): Promise<OpenFile> {
  const transfer = new Download(name, url, options);
  try {
    const response = await transfer.request(0);
    return {
      version: versionOf(response),
      chunks: refusingPages(name, response, gather(transfer.pieces(response))),
      close: transfer.close,
    };
  } catch (error) {
    await transfer.close();
    throw error;
  }
}
