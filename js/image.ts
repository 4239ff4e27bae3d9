// weft-runtime/image: from a picture to a model's input, and from its output to answers.

export { latestOnly } from "./image/live.js";
export { createImagePipeline, type ImagePipeline, type PipelineOptions, transformImage } from "./image/pipeline.js";
export type { ImageSource, RawImage } from "./image/sources.js";
export type { After, Box, Detection, ImageStep, Prediction, ResultOf } from "./image/types.js";
