// The public API of weft-runtime.

export type { RuntimeOptions } from "./client/connection.js";
export type { ExternalData, LoadOptions } from "./client/loading.js";
export type { Model, Outputs, RunOptions } from "./client/model.js";
export {
  chromeTrace,
  type Distribution,
  type Profile,
  type ProfileOptions,
  type StepProfile,
} from "./client/profile.js";
export { ResidentTensor } from "./client/resident.js";
export { createRuntime, load, type Runtime, type RuntimeEvent } from "./client/runtime.js";
export type { Inputs } from "./client/wire.js";
export { type ErrorCode, WeftError } from "./errors.js";
export type { ModelSource, Progress } from "./sources/source.js";
export { type CacheEntry, clearCache, listCache } from "./sources/store.js";
export { type DType, type Layout, type Tensor, type TensorData, type TensorOptions, tensor } from "./tensor.js";
export type { Backend, Inspection, Port, RuntimeInfo, Stage, Statistics } from "./types.js";
