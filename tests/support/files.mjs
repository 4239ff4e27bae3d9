// Folders of a test's own, and what generated cases expect.

import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** A folder that goes when the test ends. */
export function scratch(context) {
  const folder = mkdtempSync(join(tmpdir(), "weft-"));
  context.after(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export const expectedIn = (...path) => JSON.parse(readFileSync(join(...path, "expected.json"), "utf8"));
