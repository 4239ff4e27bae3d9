// A Rust toolchain that can build for the browser.

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { attempt, fail, output, root, which } from "./shell.mjs";

export const WASM_TARGET = "wasm32-unknown-unknown";
const CONDA_RUST = "1.96.0";

export const cargoHome = process.env.CARGO_HOME ?? join(homedir(), ".cargo");
export const targetFolder = resolve(root, process.env.CARGO_TARGET_DIR ?? "target");

/** @param {NodeJS.ProcessEnv} env */
function hasWasmTarget(env) {
  const folder = output("rustc", ["--print", "target-libdir", "--target", WASM_TARGET], { env });
  return folder !== undefined && existsSync(folder);
}

/** Installs the wasm32 target if it is missing, and returns the environment in which cargo finds it. */
export function wasmToolchain() {
  if (hasWasmTarget({})) return {};

  // Outside the checkout, since npm builds a git dependency in a temporary clone.
  const prefix = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "weft", `rust-${CONDA_RUST}`);
  const conda = { PATH: `${join(prefix, "bin")}${delimiter}${process.env.PATH}` };
  if (hasWasmTarget(conda)) return conda;

  if (attempt("rustup", ["target", "add", WASM_TARGET]) && hasWasmTarget({})) return {};

  const installer = which("micromamba", "mamba", "conda");
  const packages = [`rust=${CONDA_RUST}`, `rust-std-${WASM_TARGET}=${CONDA_RUST}`];
  if (installer) {
    console.error(`rustup could not add ${WASM_TARGET}; installing Rust from conda-forge in ${prefix}`);
    attempt(installer, ["create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", ...packages]);
    if (hasWasmTarget(conda)) return conda;
  }
  return fail(`Building Weft needs Rust with the ${WASM_TARGET} target. Install rustup or micromamba, then try again.`);
}
