// Reading and writing the commands' files.

import { readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { WeftError } from "../index.js";

export function readWhole(path: string): Promise<Uint8Array> {
  return readFile(path).catch((error: Error) => {
    throw new WeftError("file-unreadable", `Could not read ${path}: ${error.message}`);
  });
}

/** The same for every path to one file, and undefined where there is none. */
export async function identity(path: string): Promise<string | undefined> {
  const status = await stat(path).catch(() => undefined);
  return status && `${status.dev}:${status.ino}`;
}

/** Each file appears whole or not at all, and in this order. */
export async function publish(files: [path: string, bytes: Uint8Array][]): Promise<void> {
  const draft = (path: string) => `${path}.${process.pid}.partial`;
  // An interrupt waits for these few moments, so that it leaves no draft behind.
  const hold = () => {};
  process.on("SIGINT", hold);
  try {
    for (const [path, bytes] of files) await writeFile(draft(path), bytes, { flag: "wx" });
    for (const [path] of files) await rename(draft(path), path);
  } finally {
    await Promise.all(files.map(([path]) => rm(draft(path), { force: true })));
    process.off("SIGINT", hold);
  }
}
