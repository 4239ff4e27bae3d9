// Decides between a stored copy and the network, and stores what is downloaded. A failing store only means no caching.

import { hasCode, throwIfAborted, WeftError } from "../errors.js";
import { download, Refusal } from "./download.js";
import type { DownloadOptions, OpenFile, ReadOptions, Source } from "./source.js";
import { findFile, NewFile, type StoredFile } from "./store.js";

type Options = DownloadOptions & ReadOptions;

async function* readStored(name: string, stored: StoredFile, { signal, onProgress }: Options) {
  const { size, digests } = stored.record;
  let loaded = 0;
  for (const index of digests.keys()) {
    throwIfAborted(signal);
    const chunk = await stored.chunk(index);
    if (!chunk) {
      await stored.remove();
      throw new WeftError(
        "model-changed",
        `The cached copy of ${name} is damaged. Call clearCache() and load it again.`,
      );
    }
    loaded += chunk.length;
    onProgress?.({ file: name, loaded, total: size });
    yield chunk;
  }
}

function fromStore(name: string, stored: StoredFile, options: Options): OpenFile {
  return { version: stored.record.version, chunks: readStored(name, stored, options), close: async () => {} };
}

function storing(file: OpenFile, url: URL, sha256: string | undefined): OpenFile {
  const copy = new NewFile();
  async function* chunks() {
    for await (const chunk of file.chunks) {
      await copy.append(chunk);
      yield chunk;
    }
  }
  const close = async (accepted: boolean) => {
    await file.close(accepted);
    await (accepted ? copy.commit({ url: url.href, version: file.version, sha256 }) : copy.discard());
  };
  return { ...file, chunks: chunks(), close };
}

export async function openCached({ name, sha256 }: Source, url: URL, options: Options): Promise<OpenFile> {
  const stored = await findFile(url.href);
  // A checksum names one content, so there is nothing to ask the server.
  if (stored && sha256 && stored.record.sha256 === sha256) return fromStore(name, stored, options);
  if (!stored || sha256) return storing(await download(name, url, options), url, sha256);

  try {
    // Only the headers are awaited. A conditional request would cost another origin a preflight.
    const probe = await download(name, url, { ...options, retries: 0 });
    await probe.close(false);
    if (probe.version !== undefined && probe.version === stored.record.version) return fromStore(name, stored, options);
  } catch (error) {
    if (hasCode(error, "download-failed") && !(error instanceof Refusal)) return fromStore(name, stored, options);
    throw error;
  }
  return storing(await download(name, url, options), url, sha256);
}
