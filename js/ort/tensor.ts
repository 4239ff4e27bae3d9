// onnxruntime-web's Tensor. Its data is always on the CPU.

import { type DType, type TensorData, tensor, WeftError, type Tensor as WeftTensor } from "../index.js";

type Values = TensorData | Uint8ClampedArray | readonly (number | bigint | boolean)[];
type HalfArray = {
  new (buffer: ArrayBufferLike, offset: number, length: number): TensorData;
  from(values: Values): TensorData;
};

/** As in onnxruntime-web, float16 data is a Float16Array where that exists, and otherwise its bits in a Uint16Array. */
function asHalves(values: Values): Values {
  const { Float16Array } = globalThis as { Float16Array?: HalfArray };
  if (values instanceof Uint16Array)
    return Float16Array ? new Float16Array(values.buffer, values.byteOffset, values.length) : values;
  if (!Array.isArray(values)) return values;
  if (Float16Array) return Float16Array.from(values);
  throw new WeftError("wrong-type", "Without Float16Array, float16 data must be a Uint16Array of its bits.");
}

export class Tensor {
  readonly type: DType;
  dims: readonly number[];
  readonly size: number;
  /** A property, not a private field, so that it works through the proxies that libraries wrap tensors in. */
  private cpuData: TensorData | undefined;

  constructor(type: DType, data: Values, dims?: readonly number[]);
  constructor(data: Values, dims?: readonly number[]);
  constructor(first: DType | Values, second?: Values, third?: readonly number[]) {
    if ((first as string) === "string")
      throw new WeftError("unsupported", "Weft has no string tensors. Tokenise text before the model.");
    const { dtype, shape, data } =
      typeof first === "string"
        ? tensor(first === "float16" ? asHalves(second as Values) : (second as Values), third, { dtype: first })
        : tensor(first, second as number[] | undefined);
    this.type = dtype;
    this.dims = shape;
    this.size = shape.reduce((product, size) => product * size, 1);
    this.cpuData = data;
  }

  get data(): TensorData {
    if (!this.cpuData) throw new WeftError("disposed", "The tensor has been disposed. Read its data before that.");
    return this.cpuData;
  }

  get location(): "cpu" | "none" {
    return this.cpuData ? "cpu" : "none";
  }

  async getData(): Promise<TensorData> {
    return this.data;
  }

  reshape(dims: readonly number[]): Tensor {
    return new Tensor(this.type, this.data, dims);
  }

  dispose(): void {
    this.cpuData = undefined;
  }
}

/** What a feed must have. It may come from another copy of the class. */
export type TensorLike = Pick<Tensor, "type" | "dims" | "data">;

export const toWeft = (feed: TensorLike): WeftTensor => ({ dtype: feed?.type, shape: feed?.dims, data: feed?.data });
export const fromWeft = ({ dtype, data, shape }: WeftTensor): Tensor => new Tensor(dtype, data, shape);
