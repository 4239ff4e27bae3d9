// A Python environment of the project's own, and the test data that its scripts generate.

import { createHash } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cache, fail, root, run, which } from "./shell.mjs";

const tools = join(root, "tools/cases");

/** Does some work unless it has been done with these same files. @param {string} stamp @param {string[]} files @param {() => void} work */
function once(stamp, files, work) {
  const digest = files.reduce((hash, file) => hash.update(readFileSync(file)), createHash("sha256")).digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return;
  work();
  writeFileSync(stamp, digest);
}

/** @typedef {"export" | "optimum"} Extra */

/** The interpreter, with its packages installed. PyTorch is a large download, so only an extra brings it. @param {Extra} [extra] */
export function python(extra) {
  const environment = join(cache, extra === "optimum" ? "venv-optimum" : "venv");
  const interpreter = join(environment, process.platform === "win32" ? "Scripts/python" : "bin/python");
  if (!existsSync(environment))
    run(which("python3", "python") ?? fail("The tests need Python 3.11 or later."), ["-m", "venv", environment]);
  const name = extra ? `requirements-${extra}.txt` : "requirements.txt";
  once(join(environment, name), [join(tools, name)], () => {
    run(interpreter, ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", join(tools, name)]);
  });
  return interpreter;
}

/**
 * The folder that a script of tools/cases writes, generated on first use.
 * @param {string} script @param {{ args?: string[], folder?: string, extra?: Extra }} options
 */
export function generated(script, { args = [], folder = script, extra } = {}) {
  const [source, out] = [join(tools, `${script}.py`), join(cache, "cases", folder)];
  once(`${out}.stamp`, [source], () => {
    rmSync(out, { recursive: true, force: true });
    run(python(extra), [source, out, ...args], { stdio: ["ignore", "ignore", "inherit"] });
  });
  return out;
}

/** A benchmark's case. Most are exported from PyTorch. @param {string} name */
export function modelCase(name) {
  const extra = /^(minilm|matmul|piper)/.test(name) ? undefined : "export";
  return join(generated("models", { args: [name], folder: `model-${name}`, extra }), name);
}
