// Builds a Rust module and its JavaScript bindings: cargo, then wasm-bindgen, then wasm-opt.

import { createHash } from "node:crypto";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { withOrderAsNames } from "./ordering.mjs";
import { scriptOf } from "./packages.mjs";
import { cargoHome, targetFolder, WASM_TARGET, wasmToolchain } from "./rust.mjs";
import { output, runBeside, which } from "./shell.mjs";

/** What rustc emits by default. wasm-opt must add nothing newer, such as SIMD: the scalar tier runs this module too. */
const FEATURES = [
  "bulk-memory",
  "multivalue",
  "mutable-globals",
  "nontrapping-float-to-int",
  "reference-types",
  "sign-ext",
];
const WASM_OPT = [...FEATURES.map((feature) => `--enable-${feature}`), "--strip-debug", "--strip-producers"];

const OPTIMISE = [
  // Inlining makes the instances of a generic function differ, which costs more after gzip than it saves.
  "--one-caller-inline-max-function-size=20",
  // The first kilobyte is the far end of the stack. With no pointer there, additions fold into loads' offsets.
  "--low-memory-unused",
  "-Os",
  "-Os",
  "--reorder-functions-by-name",
];

/** @param {string} module */
async function optimise(module) {
  /** @param {string[]} passes */
  const wasmOpt = (passes) =>
    runBeside(process.execPath, [scriptOf("binaryen", "wasm-opt"), module, ...passes, ...WASM_OPT, "--output", module]);
  await wasmOpt(OPTIMISE);
  writeFileSync(module, withOrderAsNames(readFileSync(module)));
  await wasmOpt(["--reorder-functions-by-name"]);
}

/** Panic messages name source files; these flags keep the building machine's folders out of them. @param {NodeJS.ProcessEnv} env */
function remapPaths(env) {
  const prefixes = { cargo: cargoHome, target: targetFolder, rust: output("rustc", ["--print", "sysroot"], { env }) };
  const flags = Object.entries(prefixes).map(([name, folder]) => `--remap-path-prefix=${folder}=${name}`);
  return ["--config", `target.${WASM_TARGET}.rustflags=${JSON.stringify(flags)}`];
}

const profileOf = (/** @type {boolean} */ quick) => (quick ? "quick" : "release");

/** @param {string} name @param {boolean} quick */
function pathsOf(name, quick) {
  const folder = join(targetFolder, "bindings", profileOf(quick), name);
  return {
    folder,
    stamp: join(folder, "stamp"),
    module: join(folder, `weft_${name}_bg.wasm`),
    bindings: join(folder, `weft_${name}.js`),
  };
}

/** The files that a module's last build wrote, if there was one. @param {string} name @param {boolean} quick */
export function lastBuild(name, quick) {
  const { stamp, module, bindings } = pathsOf(name, quick);
  return existsSync(stamp) ? { module, bindings } : undefined;
}

/** Compiles the crate `weft-NAME`, and gives the file. @param {string} name @param {boolean} quick */
export async function compileModule(name, quick) {
  const env = wasmToolchain();
  const profile = profileOf(quick);
  const args = ["build", "--quiet", "--package", `weft-${name}`, "--target", WASM_TARGET, "--profile", profile];
  await runBeside("cargo", [...args, ...(quick ? [] : remapPaths(env))], { env });
  return join(targetFolder, WASM_TARGET, profile, `weft_${name}.wasm`);
}

/** Writes the bindings, and optimises, if anything has changed. @param {string} name @param {boolean} quick @param {string} compiled */
export async function finishModule(name, quick, compiled) {
  const { folder, stamp, ...files } = pathsOf(name, quick);
  const digest = createHash("sha256")
    .update(readFileSync(compiled))
    .update(readFileSync(fileURLToPath(import.meta.url)))
    .digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return files;

  rmSync(folder, { recursive: true, force: true });
  const args = ["run", "--quiet", "--package", "xtask", "--", compiled, folder, ...(quick ? [] : ["--snip-panics"])];
  await runBeside("cargo", args, { env: which("cargo") ? {} : wasmToolchain() });
  if (!quick) await optimise(files.module);
  writeFileSync(stamp, digest);
  return files;
}
