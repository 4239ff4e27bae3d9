// Opens a source of any kind. Local ones are read here; a URL goes to the download or the cache.

import { ensureArgument, messageOf, throwIfAborted, WeftError } from "../errors.js";
import { builtin, isNode } from "../platform.js";
import type { Bytes } from "../protocol.js";
import { blank, copyOf } from "../spares.js";
import { openCached } from "./cache.js";
import { download } from "./download.js";
import {
  CHUNK_BYTES,
  type DownloadOptions,
  type ModelSource,
  type OpenFile,
  type ReadOptions,
  resolveSource,
  type Source,
} from "./source.js";

type Slice = (start: number, end: number) => Bytes | Promise<Bytes>;

const unreadable = (name: string, cause: unknown) =>
  new WeftError("file-unreadable", `Could not read ${name}: ${messageOf(cause)}. Check that the file is there.`, {
    cause,
  });

async function* slices(name: string, size: number, slice: Slice, { signal, onProgress }: ReadOptions) {
  for (let loaded = 0; loaded < size; ) {
    throwIfAborted(signal);
    let chunk: Bytes;
    try {
      chunk = await slice(loaded, Math.min(size, loaded + CHUNK_BYTES));
      if (chunk.length === 0) throw new Error("it shrank while being read");
    } catch (cause) {
      throw unreadable(name, cause);
    }
    loaded += chunk.length;
    onProgress?.({ file: name, loaded, total: size });
    yield chunk;
  }
}

function openMemory(name: string, size: number, slice: Slice, options: ReadOptions): OpenFile {
  return { version: String(size), chunks: slices(name, size, slice, options), close: async () => {} };
}

async function openPath(name: string, url: URL, options: ReadOptions): Promise<OpenFile> {
  const { open, stat } = builtin("node:fs/promises");
  try {
    const status = await stat(url);
    if (!status.isFile()) throw new Error("it is not a regular file");
    const file = await open(url);
    const slice: Slice = async (start, end) => {
      const { buffer, bytesRead } = await file.read(blank(end - start), 0, end - start, start);
      return buffer.subarray(0, bytesRead);
    };
    const { size, mtimeMs } = status;
    const close = () => file.close().catch(() => {});
    return { version: `${size} ${mtimeMs}`, chunks: slices(name, size, slice, options), close };
  } catch (cause) {
    throw unreadable(name, cause);
  }
}

export async function openSource(source: Source, options: DownloadOptions & ReadOptions): Promise<OpenFile> {
  const { name, content } = source;
  for (const option of ["onProgress", "fetch"] as const)
    ensureArgument(!options[option] || typeof options[option] === "function", `${option} must be a function.`);
  throwIfAborted(options.signal);
  if (content instanceof Uint8Array)
    return openMemory(name, content.length, (start, end) => copyOf(content.subarray(start, end)), options);
  if (!(content instanceof URL)) {
    const slice: Slice = async (start, end) => new Uint8Array(await content.slice(start, end).arrayBuffer());
    return openMemory(name, content.size, slice, options);
  }
  if (isNode && content.protocol === "file:") return openPath(name, content, options);
  return options.cache && /^https?:$/.test(content.protocol)
    ? openCached(source, content, options)
    : download(name, content, options);
}

/** The whole of a small file. */
export async function readBlob(source: ModelSource, options: DownloadOptions & ReadOptions): Promise<Blob> {
  const file = await openSource(resolveSource(source), options);
  const chunks = [] as Bytes[];
  let isWhole = false;
  try {
    for await (const chunk of file.chunks) chunks.push(chunk);
    isWhole = true;
  } finally {
    await file.close(isWhole);
  }
  return new Blob(chunks);
}
