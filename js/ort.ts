// onnxruntime-web's API, as a thin layer on Weft's own.

import { env, InferenceSession } from "./ort/session.js";
import { Tensor } from "./ort/tensor.js";

export type { RunOptions, SessionOptions, ValueMetadata } from "./ort/session.js";
export { env, InferenceSession, Tensor };
export default { env, InferenceSession, Tensor };
