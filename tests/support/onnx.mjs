// Writes small ONNX files. Works in Node and in a page.

const TYPES = { float32: 1, uint8: 2, int8: 3, int32: 6, int64: 7, string: 8, bool: 9, float16: 10, float64: 11 };

function varint(value) {
  const bytes = [];
  for (let rest = BigInt.asUintN(64, BigInt(value)); ; rest >>= 7n) {
    bytes.push(Number(rest & 127n) | (rest > 127n ? 128 : 0));
    if (rest <= 127n) return bytes;
  }
}

function joined(parts) {
  const all = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    all.set(part, offset);
    offset += part.length;
  }
  return all;
}

function field(number, value) {
  if (value === undefined) return [];
  if (Array.isArray(value)) return value.flatMap((item) => field(number, item));
  if (typeof value === "number") return [varint(number * 8), varint(value)];
  const bytes = typeof value === "string" ? new TextEncoder().encode(value) : value;
  return [varint(number * 8 + 2), varint(bytes.length), bytes];
}

/** A protocol buffer, from its fields by number. */
const message = (fields) => joined(Object.entries(fields).flatMap(([number, value]) => field(Number(number), value)));

function port([name, [dtype, shape]]) {
  const axes = shape?.map((size) => message(typeof size === "string" ? { 2: size } : { 1: size }));
  return message({ 1: name, 2: message({ 1: message({ 1: TYPES[dtype], 2: axes && message({ 1: axes }) }) }) });
}

/** `external` holds the location, and perhaps the offset and length, of data in another file. */
function constant([name, { dtype, shape, data, external }]) {
  const entries = external && Object.entries(external).map(([key, value]) => message({ 1: key, 2: String(value) }));
  const bytes = data && new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return message({ 1: [...shape], 2: TYPES[dtype], 8: name, 9: bytes, 13: entries, 14: external && 1 });
}

function attribute([name, value]) {
  if (Array.isArray(value)) return message({ 1: name, 8: value, 20: 7 });
  if (typeof value === "string") return message({ 1: name, 4: value, 20: 3 });
  if (typeof value === "object") return message({ 1: name, 6: graph(value), 20: 5 });
  if (Number.isInteger(value)) return message({ 1: name, 3: value, 20: 2 });
  return joined([message({ 1: name, 20: 1 }), [0x15], new Uint8Array(Float32Array.of(value).buffer)]);
}

/** A node is `[operator, inputs, outputs, attributes, name]`. An operator may start with its domain. */
function node([operator, inputs, outputs, attributes = {}, name]) {
  const [, domain, type] = /^(?:(.*)\.)?(.*)$/s.exec(operator);
  return message({ 1: inputs, 2: outputs, 3: name, 4: type, 5: Object.entries(attributes).map(attribute), 7: domain });
}

function graph({ nodes, inputs = {}, outputs, constants = {} }) {
  const [given, taken] = [inputs, outputs].map((ports) => Object.entries(ports).map(port));
  return message({ 1: nodes.map(node), 2: "test", 5: Object.entries(constants).map(constant), 11: given, 12: taken });
}

export function onnx(description, opsets = { "": 21, "com.microsoft": 1, custom: 1 }) {
  const imports = Object.entries(opsets).map(([domain, version]) => message({ 1: domain, 2: version }));
  return message({ 1: 10, 7: graph(description), 8: imports });
}

export const floats = (values, shape = [values.length]) => ({
  dtype: "float32",
  shape,
  data: Float32Array.from(values),
});
export const longs = (values, shape = [values.length]) => ({
  dtype: "int64",
  shape,
  data: BigInt64Array.from(values, BigInt),
});

/** Small whole numbers, which any order of float32 arithmetic gets exactly right. */
export const pattern = (length, seed = 1) =>
  Float32Array.from({ length }, (_, index) => ((index * 7 + seed * 3) % 11) - 5);

export function multiplied(left, right, depth) {
  const columns = right.length / depth;
  return Float32Array.from({ length: (left.length / depth) * columns }, (_, place) => {
    let sum = 0;
    for (let step = 0; step < depth; step++)
      sum += left[Math.floor(place / columns) * depth + step] * right[step * columns + (place % columns)];
    return sum;
  });
}

/** `y = x · factor` for a vector of any length. */
export const scaling = (factor) =>
  onnx({
    nodes: [["Mul", ["x", "factor"], ["y"]]],
    inputs: { x: ["float32", ["length"]] },
    outputs: { y: ["float32", ["length"]] },
    constants: { factor: floats([factor], []) },
  });

/** `y = x × pattern(depth · columns)` for any number of rows. */
export const dense = (depth, columns, weights = { data: pattern(depth * columns) }) =>
  onnx({
    nodes: [["MatMul", ["x", "w"], ["y"], {}, "layer"]],
    inputs: { x: ["float32", ["rows", depth]] },
    outputs: { y: ["float32", ["rows", columns]] },
    constants: { w: { dtype: "float32", shape: [depth, columns], ...weights } },
  });

/** Looks `ids` up in the table 10, 20, 30. */
export const lookup = () =>
  onnx({
    nodes: [["Gather", ["table", "ids"], ["y"], {}, "words"]],
    inputs: { ids: ["int64", ["length"]] },
    outputs: { y: ["float32", ["length"]] },
    constants: { table: floats([10, 20, 30]) },
  });

/** Doubles `x`, `trips` times. */
export const looping = () =>
  onnx({
    nodes: [
      [
        "Loop",
        ["trips", "", "x"],
        ["y"],
        {
          body: {
            nodes: [
              ["Add", ["a", "a"], ["b"]],
              ["Identity", ["go"], ["again"]],
            ],
            inputs: { i: ["int64", []], go: ["bool", []], a: ["float32", [1]] },
            outputs: { again: ["bool", []], b: ["float32", [1]] },
          },
        },
      ],
    ],
    inputs: { trips: ["int64", []], x: ["float32", [1]] },
    outputs: { y: ["float32", [1]] },
  });
