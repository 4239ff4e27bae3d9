// What the package's other entries use beyond the public API. It may change in any release.

export { compileModule } from "./client/assets.js";
export { sharedRuntime } from "./client/runtime.js";
export { ensureArgument, hasCode, messageOf, throwIfAborted } from "./errors.js";
export { builtin, isNode } from "./platform.js";
export { Refusal } from "./sources/download.js";
export { readBlob } from "./sources/open.js";
export { checkLocation, resolveLocation } from "./sources/source.js";
export { byteLengthOf, isHalf, viewAs } from "./tensor.js";
export { canStartWorkers, startWorker } from "./workers.js";
