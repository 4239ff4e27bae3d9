// The public API of weft-runtime.

export type { RuntimeOptions } from "./client/connection.js";
export type { ExternalData, LoadOptions } from "./client/loading.js";
export type { Model, RunOptions } from "./client/model.js";
export { createRuntime, load, type Runtime, type RuntimeEvent } from "./client/runtime.js";
export { type ErrorCode, WeftError } from "./errors.js";
export type { ModelSource, Progress } from "./sources/source.js";
export { type CacheEntry, clearCache, listCache } from "./sources/store.js";
export { type DType, type Layout, type Tensor, type TensorData, type TensorOptions, tensor } from "./tensor.js";
export type { Backend, Inspection, Port, RuntimeInfo, Stage, Statistics } from "./types.js";
