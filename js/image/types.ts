// The steps before and after a model, as data.

import type { Outputs, Tensor } from "../index.js";

/** One number, or one for each channel. */
type PerChannel = number | readonly number[];

interface Resampling {
  /** The default is "bilinear". */
  filter?: "nearest" | "bilinear" | "bicubic" | "area" | "lanczos";
  /** "pillow", the default, antialiases as it shrinks. "opencv" does not, but for "area". */
  convention?: "pillow" | "opencv";
}

interface Warping {
  width?: number;
  height?: number;
  filter?: "nearest" | "bilinear" | "bicubic";
  fill?: PerChannel;
}

export type ImageStep =
  | ({ op: "resize" } & ({ width: number; height: number } | { shortestEdge: number }) & Resampling)
  /** From the middle, unless a corner is given. */
  | { op: "crop"; width: number; height: number; x?: number; y?: number; fill?: PerChannel }
  /** Fits the image in the middle of a frame, which is grey 114 by default. */
  | ({ op: "letterbox"; width: number; height: number; fill?: PerChannel } & Resampling)
  | { op: "flip"; direction?: "horizontal" | "vertical" }
  /** Anticlockwise. Quarter turns take the frame along; any other turns within it. */
  | ({ op: "rotate"; degrees: number } & Warping)
  /** An affine (6 numbers) or perspective (9) matrix from the source to the result, as OpenCV takes it. */
  | ({ op: "warp"; matrix: readonly number[] } & Warping)
  /** Alpha is dropped, unless a step asks for "rgba" or blends it over a `background`. */
  | { op: "colour"; to?: "rgb" | "bgr" | "grey" | "rgba"; background?: PerChannel }
  | { op: "blur"; sigma: number }
  /** 255 above the level, and otherwise 0. */
  | { op: "threshold"; level?: number }
  /** `(x · scale − mean) / std`. The default scale is 1/255. */
  | { op: "normalise"; scale?: number; mean?: PerChannel; std?: PerChannel }
  /** All the steps of a Hugging Face `preprocessor_config.json`. */
  | { op: "preprocessor"; config: object };

/** Names by class number: an array, or a configuration's `id2label`. */
type Labels = Readonly<Record<number, string>>;

/** `output` names the model's output; the first by default. */
export type AfterStep = { output?: string } & (
  | { op: "classify"; count?: number; softmax?: boolean; labels?: Labels }
  | {
      op: "detect";
      /** "detr" has logits, and `boxes` in shares of the image. "yolo" has `[1, 4 + classes, boxes]`, in pixels. */
      format: "detr" | "yolo";
      boxes?: string;
      /** The least score; 0.5 by default. */
      threshold?: number;
      /** A box goes if its intersection over union with a better one of its class passes this. 0.45 for YOLO. */
      overlap?: number;
      labels?: Labels;
    }
  | { op: "segment"; layout?: "nchw" | "nhwc" }
  /** `range` holds the values of black and white; 0 and 1 by default. A `canvas` is resized and drawn to. */
  | {
      op: "picture";
      layout?: "nchw" | "nhwc";
      range?: readonly [number, number];
      canvas?: OffscreenCanvas | HTMLCanvasElement;
    }
);

export interface Prediction {
  /** The class's number. */
  index: number;
  label: string | undefined;
  score: number;
}

/** In the source's pixels. */
export interface Box {
  left: number;
  top: number;
  right: number;
  bottom: number;
}

export interface Detection extends Prediction {
  box: Box;
}

interface Results {
  classify: Prediction[];
  detect: Detection[];
  /** The class of each pixel, `[height, width]`. */
  segment: Tensor<Int32Array>;
  picture: ImageBitmap;
}

export type ImageResult<Step extends AfterStep | undefined> = Step extends AfterStep ? Results[Step["op"]] : Outputs;
