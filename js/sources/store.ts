// Files in Cache Storage, in the format that docs/cache.md describes.
//
// Each download writes its chunks to a cache of its own, and only then a record in the index. So a reader never meets a
// partial file, and two tabs never write to one place.

import { bytesToHex } from "@noble/hashes/utils.js";
import type { Bytes } from "../protocol.js";
import { resolveLocation } from "./source.js";

const INDEX = "weft-v1";
const FILE_PREFIX = `${INDEX}:`;
/** Chunks that no record names belong to a download in progress, or after this long to a tab that was closed. */
const ABANDONED_MILLISECONDS = 24 * 60 * 60 * 1000;

/** A file in the cache. */
export interface CacheEntry {
  url: string;
  size: number;
  /** Milliseconds since 1970. */
  storedAt: number;
}

interface FileRecord extends CacheEntry {
  version: string | undefined;
  sha256: string | undefined;
  /** The cache that holds the chunks. */
  cache: string;
  digests: string[];
}

/** Cache Storage takes only URLs as keys. This one is never requested. */
const chunkKey = (index: number) => `https://weft.invalid/${index}`;
const digestOf = async (chunk: Bytes) => bytesToHex(new Uint8Array(await crypto.subtle.digest("SHA-256", chunk)));

/** The store may be absent, forbidden, full or cleared at any moment, and none of that may fail a load. */
async function ifPossible<T>(work: () => Promise<T>): Promise<T | undefined> {
  try {
    return await work();
  } catch {
    return undefined;
  }
}

async function parseRecord(response: Response | undefined): Promise<FileRecord | undefined> {
  const record: FileRecord | undefined = await ifPossible(async () => response?.json());
  return typeof record?.cache === "string" && record.cache.startsWith(FILE_PREFIX) && Array.isArray(record.digests)
    ? record
    : undefined;
}

async function allRecords(): Promise<FileRecord[]> {
  const responses = await (await caches.open(INDEX)).matchAll();
  return (await Promise.all(responses.map(parseRecord))).filter((record) => record !== undefined);
}

async function removeFile(url: string): Promise<void> {
  const index = await caches.open(INDEX);
  const record = await parseRecord(await index.match(url));
  await index.delete(url);
  if (record) await caches.delete(record.cache);
}

async function removeAbandoned(): Promise<void> {
  const inUse = new Set((await allRecords()).map(({ cache }) => cache));
  for (const name of await caches.keys()) {
    const age = Date.now() - Number(name.split(":")[1]);
    if (name.startsWith(FILE_PREFIX) && !inUse.has(name) && age > ABANDONED_MILLISECONDS) await caches.delete(name);
  }
}

export interface StoredFile {
  record: FileRecord;
  /** Undefined if the chunk is missing or is not what was written. */
  chunk(index: number): Promise<Bytes | undefined>;
  remove(): Promise<void>;
}

export function findFile(url: string): Promise<StoredFile | undefined> {
  return ifPossible(async () => {
    const record = await parseRecord(await caches.match(url, { cacheName: INDEX }));
    if (!record || !(await caches.has(record.cache))) return undefined;
    // An open cache stays readable even if another tab then replaces the file.
    const cache = await caches.open(record.cache);
    const read = async (index: number) => {
      const response = await cache.match(chunkKey(index));
      const chunk = response && new Uint8Array(await response.arrayBuffer());
      return chunk && (await digestOf(chunk)) === record.digests[index] ? chunk : undefined;
    };
    return { record, chunk: (index) => ifPossible(() => read(index)), remove: () => ifPossible(() => removeFile(url)) };
  });
}

export class NewFile {
  readonly #name = `${FILE_PREFIX}${Date.now()}:${bytesToHex(crypto.getRandomValues(new Uint8Array(8)))}`;
  readonly #digests: string[] = [];
  #cache = ifPossible(() => caches.open(this.#name));
  #size = 0;

  async append(chunk: Bytes): Promise<void> {
    const cache = await this.#cache;
    if (!cache) return;
    const key = chunkKey(this.#digests.length);
    const written = await ifPossible(() => Promise.all([digestOf(chunk), cache.put(key, new Response(chunk))]));
    if (!written) return this.discard();
    this.#digests.push(written[0]);
    this.#size += chunk.length;
  }

  async commit(identity: Pick<FileRecord, "url" | "version" | "sha256">): Promise<void> {
    if (!(await this.#cache)) return;
    const record: FileRecord = {
      ...identity,
      size: this.#size,
      storedAt: Date.now(),
      cache: this.#name,
      digests: this.#digests,
    };
    const publish = async () => {
      await removeFile(record.url);
      await (await caches.open(INDEX)).put(record.url, new Response(JSON.stringify(record)));
      return true;
    };
    // The lock keeps two tabs that finish together from leaving one's chunks behind.
    if (await ifPossible(async () => navigator.locks.request(INDEX, publish))) await ifPossible(removeAbandoned);
    else await this.discard();
  }

  async discard(): Promise<void> {
    this.#cache = Promise.resolve(undefined);
    await ifPossible(() => caches.delete(this.#name));
  }
}

/** The files that `load` has stored with `cache: true`. */
export async function listCache(): Promise<CacheEntry[]> {
  return ((await ifPossible(allRecords)) ?? []).map(({ url, size, storedAt }) => ({ url, size, storedAt }));
}

/** Removes one stored file, or all of them. */
export async function clearCache(url?: string | URL): Promise<void> {
  const key = url === undefined ? undefined : resolveLocation(url).href;
  await ifPossible(async () => {
    if (key !== undefined) return removeFile(key);
    for (const name of await caches.keys())
      if (name === INDEX || name.startsWith(FILE_PREFIX)) await caches.delete(name);
  });
}
