// Checks a file's SHA-256 as its chunks pass, which `crypto.subtle` cannot do.

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import { WeftError } from "../errors.js";
import { nextTask } from "../platform.js";
import type { OpenFile, Source } from "./source.js";

async function* hashed(file: OpenFile, source: Source) {
  const hash = sha256.create();
  for await (const chunk of file.chunks) {
    hash.update(chunk);
    await nextTask();
    yield chunk;
  }
  const actual = bytesToHex(hash.digest());
  if (actual !== source.sha256) {
    const message = `${source.name} has SHA-256 ${actual}, not ${source.sha256}. Check that it is the intended file.`;
    throw new WeftError("checksum-mismatch", message);
  }
}

export function verified(file: OpenFile, source: Source): OpenFile {
  return source.sha256 ? { ...file, chunks: hashed(file, source) } : file;
}
