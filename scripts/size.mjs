// Prints what a visitor downloads, gzipped, and fails past the budgets.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { root } from "./lib/shell.mjs";

/** In kilobytes of 1,000 bytes. @type {[string, string[], number][]} */
const BUDGETS = [
  ["running a model", ["index.mjs", "worker.js", "weft.wasm"], 600],
  ["weft-runtime/image, on top", ["image.mjs", "media.wasm"], 60],
];

for (const [purpose, files, budget] of BUDGETS) {
  const sizes = files.map((file) => gzipSync(readFileSync(join(root, "dist", file)), { level: 9 }).length / 1000);
  const total = sizes.reduce((sum, size) => sum + size);
  console.log(`${purpose}: ${total.toFixed(0)} KB gzipped, of at most ${budget} (${files.join(", ")})`);
  if (total > budget) process.exitCode = 1;
}
