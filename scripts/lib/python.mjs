// A Python environment of the project's own, and the test data that its scripts generate.

import { createHash } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cache, fail, root, run, which } from "./shell.mjs";

const tools = join(root, "tools/cases");
const environment = join(cache, "venv");
const interpreter = join(environment, process.platform === "win32" ? "Scripts/python" : "bin/python");

/** Does some work unless it has been done with these same files. @param {string} stamp @param {string[]} files @param {() => void} work */
function once(stamp, files, work) {
  const digest = files.reduce((hash, file) => hash.update(readFileSync(file)), createHash("sha256")).digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return;
  work();
  writeFileSync(stamp, digest);
}

/** The interpreter, with its packages installed. PyTorch is a large download, so only exporting brings it. */
export function python({ exporting = false } = {}) {
  if (!existsSync(environment))
    run(which("python3", "python") ?? fail("The tests need Python 3.11 or later."), ["-m", "venv", environment]);
  const name = exporting ? "requirements-export.txt" : "requirements.txt";
  once(join(environment, name), [join(tools, name)], () => {
    run(interpreter, ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", join(tools, name)]);
  });
  return interpreter;
}

/**
 * The folder that a script of tools/cases writes, generated on first use.
 * @param {string} script @param {{ args?: string[], folder?: string, exporting?: boolean }} options
 */
export function generated(script, { args = [], folder = script, exporting = false } = {}) {
  const [source, out] = [join(tools, `${script}.py`), join(cache, "cases", folder)];
  once(`${out}.stamp`, [source], () => {
    rmSync(out, { recursive: true, force: true });
    run(python({ exporting }), [source, out, ...args], { stdio: ["ignore", "ignore", "inherit"] });
  });
  return out;
}

/** A benchmark's case. Most are exported from PyTorch. @param {string} name */
export function modelCase(name) {
  const exporting = !/^(minilm|matmul|piper)/.test(name);
  return join(generated("models", { args: [name], folder: `model-${name}`, exporting }), name);
}
