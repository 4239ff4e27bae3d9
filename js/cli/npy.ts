// NumPy's .npy format, versions 1 to 3: a magic string, a Python dictionary as text, then the elements.

import { type DType, type Tensor, tensor, WeftError } from "../index.js";

const MAGIC = Buffer.from("\x93NUMPY", "latin1");
const ALIGNMENT = 64;

/** NumPy's kind and byte width, with the array that holds such elements here. */
const FORMATS = [
  ["b1", "bool", Uint8Array],
  ["i1", "int8", Int8Array],
  ["u1", "uint8", Uint8Array],
  ["i2", "int16", Int16Array],
  ["u2", "uint16", Uint16Array],
  ["i4", "int32", Int32Array],
  ["u4", "uint32", Uint32Array],
  ["i8", "int64", BigInt64Array],
  ["u8", "uint64", BigUint64Array],
  ["f2", "float16", Uint16Array],
  ["f4", "float32", Float32Array],
  ["f8", "float64", Float64Array],
] as const;

/** Moves elements from column-major order, which NumPy saves for a transposed array, to row-major. */
function toRowMajor(bytes: Uint8Array, shape: number[], width: number): Uint8Array<ArrayBuffer> {
  const result = new Uint8Array(bytes.length);
  for (let from = 0; from < bytes.length; from += width) {
    let [rest, to] = [from / width, 0];
    for (const size of shape) {
      to = to * size + (rest % size);
      rest = Math.floor(rest / size);
    }
    for (let byte = 0; byte < width; byte++) result[to * width + byte] = bytes[from + byte] ?? 0;
  }
  return result;
}

export function decodeNpy(file: Buffer, name: string): Tensor {
  const invalid = (why: string) =>
    new WeftError("invalid-argument", `${name} ${why}. Write one numeric array with numpy.save.`);
  if (file.length < 12 || !MAGIC.equals(file.subarray(0, 6))) throw invalid("is not a .npy file");
  const [headerStart, headerLength] = file[6] === 1 ? [10, file.readUInt16LE(8)] : [12, file.readUInt32LE(8)];
  const header = file.toString("latin1", headerStart, headerStart + Math.min(headerLength, 1 << 16));
  const [, order, code] = /'descr':\s*'([<>|=])(\w+)'/.exec(header) ?? [];
  const [, sizes] = /'shape':\s*\(([\d,\sL]*)\)/.exec(header) ?? [];
  const format = FORMATS.find(([known]) => known === code);
  if (sizes === undefined) throw invalid("has a damaged header");
  if (!format) throw invalid(`holds elements of type ${code ?? "record"}, which Weft does not take`);

  const [, dtype, array] = format;
  const width = array.BYTES_PER_ELEMENT;
  const shape = (sizes.match(/\d+/g) ?? []).map(Number);
  const body = file.subarray(headerStart + headerLength);
  const needed = shape.reduce((product, size) => product * size, width);
  if (body.length !== needed)
    throw invalid(`has ${body.length} bytes of data, but its shape [${shape}] needs ${needed}`);

  const bytes = /'fortran_order':\s*True/.test(header) ? toRowMajor(body, shape, width) : new Uint8Array(body);
  if (order === ">")
    for (let start = 0; start < bytes.length; start += width) bytes.subarray(start, start + width).reverse();
  return tensor(new array(bytes.buffer), shape, { dtype });
}

/** Takes float16 data as its bits. */
export function encodeNpy({ data, shape, dtype }: Tensor): Buffer {
  const code = FORMATS.find(([, known]) => known === dtype)?.[0];
  if (!code) throw new WeftError("unsupported", `.npy has no type for ${dtype}. End the model with a Cast.`);
  const sizes = shape.length === 1 ? `${shape[0]},` : shape.join(", ");
  const text = `{'descr': '${code.endsWith("1") ? "|" : "<"}${code}', 'fortran_order': False, 'shape': (${sizes}), }`;
  const prefix = Buffer.concat([MAGIC, Buffer.of(1, 0, 0, 0)]);
  const length = Math.ceil((prefix.length + text.length + 1) / ALIGNMENT) * ALIGNMENT - prefix.length;
  prefix.writeUInt16LE(length, 8);
  return Buffer.concat([
    prefix,
    Buffer.from(`${text.padEnd(length - 1)}\n`),
    new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
  ]);
}

/** The number that a 16-bit float's bits stand for. */
export function halfValue(dtype: Extract<DType, "float16" | "bfloat16">, bits: number): number {
  const [fractionBits, bias] = dtype === "float16" ? [10, 15] : [7, 127];
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits & 0x7fff) >> fractionBits;
  const fraction = (bits % 2 ** fractionBits) / 2 ** fractionBits;
  if (exponent === 2 * bias + 1) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent - bias);
}
