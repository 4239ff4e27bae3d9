// Finds the files that the script needs, and compiles the modules.

import { messageOf, WeftError } from "../errors.js";
import { builtin, isNode } from "../platform.js";
import { resolveLocation } from "../sources/source.js";

const REMEDY = "Serve weft-runtime/dist/ and pass its address as the `assets` option.";

type Folder = string | URL | undefined;

/** `beside` holds `new URL("./name", import.meta.url)`: bundlers look for exactly that form, and copy what it names. */
export function locateAsset(folder: Folder, name: string, beside: () => URL): URL {
  if (folder !== undefined) {
    const base = resolveLocation(folder);
    if (!base.pathname.endsWith("/")) base.pathname += "/";
    return new URL(name + base.search, base);
  }
  try {
    // Turbopack puts a look-alike in the URL's place, which has a path and no origin.
    return resolveLocation(beside());
  } catch (cause) {
    throw new WeftError("asset-unavailable", `This bundle does not know where Weft's files are. ${REMEDY}`, { cause });
  }
}

export function locateAssets(folder: Folder): { worker: URL; module: URL } {
  return {
    worker: locateAsset(folder, "worker.js", () => new URL("./worker.js", import.meta.url)),
    module: locateAsset(folder, "weft.wasm", () => new URL("./weft.wasm", import.meta.url)),
  };
}

async function compileFrom(url: URL): Promise<WebAssembly.Module> {
  if (isNode && url.protocol === "file:") return WebAssembly.compile(await builtin("node:fs/promises").readFile(url));
  const response = await fetch(url);
  const type = response.headers.get("content-type");
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  if (type === "application/wasm") return WebAssembly.compileStreaming(response);
  const bytes = await response.arrayBuffer();
  if (!WebAssembly.validate(bytes)) throw new Error(`the server sent ${type ?? "something"} that is not WebAssembly`);
  return WebAssembly.compile(bytes);
}

/** Tells a policy's refusal from a bad file: both are a CompileError, but only a policy refuses the empty module. */
function canCompile(): Promise<boolean> {
  const compile = async () => Boolean(await WebAssembly.compile(Uint8Array.of(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0)));
  return compile().catch(() => false);
}

async function compileChecked(url: URL): Promise<WebAssembly.Module> {
  const module = await compileFrom(url).catch(async (cause: unknown) => {
    if (await canCompile()) {
      throw new WeftError("asset-unavailable", `Could not load ${url}: ${messageOf(cause)}. ${REMEDY}`, { cause });
    }
    const message =
      "WebAssembly is forbidden here. Add 'wasm-unsafe-eval' to the Content-Security-Policy's script-src.";
    throw new WeftError("wasm-blocked", message, { cause });
  });
  const build = new TextDecoder().decode(WebAssembly.Module.customSections(module, "weft-build")[0]);
  if (build === BUILD_ID) return module;
  const message = `${url} is from build ${build || "(none)"} of Weft, but the script is from ${BUILD_ID}. Deploy them together and clear stale caches.`;
  throw new WeftError("build-mismatch", message);
}

const modules = new Map<string, Promise<WebAssembly.Module>>();

/** Compiles once for all runtimes. The browser does it off the calling thread, while the worker starts. */
export function compileModule(url: URL): Promise<WebAssembly.Module> {
  let module = modules.get(url.href);
  if (!module) {
    module = compileChecked(url);
    modules.set(url.href, module);
    module.catch(() => modules.delete(url.href));
  }
  return module;
}
