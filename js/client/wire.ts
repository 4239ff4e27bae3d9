// Tensors to and from their form in messages.

import { ensureArgument, WeftError } from "../errors.js";
import type { Bytes, WireTensor } from "../protocol.js";
import { arrayName, type DType, isHalf, type Tensor, tensor, viewAs } from "../tensor.js";
import type { Connection } from "./connection.js";
import { ResidentTensor } from "./resident.js";
import { copyOf } from "./spares.js";

/** Checks again what `tensor` checked: the object may be hand-made, or its buffer may have been transferred since. */
function check(name: string, input: Tensor): Tensor {
  if (typeof input !== "object" || !input?.data || !input.shape) {
    throw new WeftError("wrong-type", `input "${name}" is not a tensor. Wrap its data: tensor(data, shape).`);
  }
  try {
    return tensor(input.data, input.shape, input);
  } catch (error) {
    throw error instanceof WeftError ? new WeftError(error.code, `input "${name}": ${error.message}`) : error;
  }
}

export type Inputs = Readonly<Record<string, Tensor | ResidentTensor>>;

export function toWire(
  name: string,
  input: Tensor | ResidentTensor,
  connection: Connection,
  transfer: boolean,
): WireTensor {
  if (input instanceof ResidentTensor) {
    const { connection: owner, handle } = input.place();
    ensureArgument(owner === connection, `input "${name}" is on another runtime. Read it, and pass its data.`);
    return { name, dtype: input.dtype, shape: [...input.shape], handle };
  }
  const { data, shape, dtype, layout } = check(name, input);
  const view = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  const bytes = transfer && view.buffer instanceof ArrayBuffer ? (view as Bytes) : copyOf(view);
  return {
    name,
    dtype,
    shape: [...shape],
    bytes,
    layout,
    widened: isHalf(dtype) && arrayName(data) === "Float32Array",
  };
}

export function allToWire(inputs: Inputs, connection: Connection, transfer = false): WireTensor[] {
  const isRecord = Object.prototype.toString.call(inputs) === "[object Object]" && !ArrayBuffer.isView(inputs.data);
  ensureArgument(isRecord, "run takes an object of tensors by input name: run({ name: tensor(data, shape) }).");
  return Object.entries(inputs).map(([name, input]) => toWire(name, input, connection, transfer));
}

export function fromWire({ dtype, shape, bytes = new Uint8Array(), widened }: WireTensor): Tensor {
  const storage = isHalf(dtype) && !widened ? "uint16" : dtype;
  return { data: viewAs(storage as DType, bytes.buffer, bytes.byteOffset, bytes.length), shape, dtype: dtype as DType };
}
