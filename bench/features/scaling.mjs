// How time and memory grow at ten times the nodes, the batch and the sequence.

import { createRuntime, tensor } from "/dist/index.mjs";
import { floats, onnx, pattern } from "/tests/support/onnx.mjs";
import { race } from "./timing.mjs";

const CYCLE = [["Add", "bias"], ["Tanh"], ["MatMul", "weights"], ["Relu"], ["Softmax"]];

function chain(length) {
  const nodes = Array.from({ length }, (_, place) => {
    const [operator, ...others] = CYCLE[place % CYCLE.length];
    return [operator, [`x${place}`, ...others], [`x${place + 1}`]];
  });
  const constants = { bias: floats(pattern(16)), weights: floats(pattern(256), [16, 16]) };
  return onnx({
    nodes,
    constants,
    inputs: { x0: ["float32", ["rows", 16]] },
    outputs: { [`x${length}`]: ["float32"] },
  });
}

/** The time of a run, and the memory that it adds to the loaded model's, in a runtime of its own. */
async function cost(options, source, inputs) {
  const runtime = await createRuntime(options);
  const model = await runtime.load(source);
  const before = await runtime.statistics();
  const [time] = await race([() => model.run(inputs)], 7, 2);
  const memory = (await runtime.statistics()).bytesHeld - before.bytesHeld;
  await runtime.dispose();
  return { time, memory };
}

function sentences(count) {
  const filled = (value) => tensor(new BigInt64Array(count * 128).fill(value), [count, 128]);
  return { input_ids: filled(2000n), attention_mask: filled(1n), token_type_ids: filled(0n) };
}

/** Spelled out as exporters do, with the whole score matrix. */
const ATTENTION = onnx({
  nodes: [
    ["Transpose", ["x"], ["keys"], { perm: [0, 1, 3, 2] }],
    ["MatMul", ["x", "keys"], ["scores"]],
    ["Softmax", ["scores"], ["shares"]],
    ["MatMul", ["shares", "x"], ["y"]],
  ],
  inputs: { x: ["float32", [1, 4, "length", 64]] },
  outputs: { y: ["float32"] },
});

const sequence = (length) => ({ x: tensor(pattern(256 * length), [1, 4, length, 64]) });

export async function measure(options) {
  const runtime = await createRuntime(options);
  const loads = [5_000, 50_000].map(chain).map((file) => async () => (await runtime.load(file)).dispose());
  const [few, many] = await race(loads, 3, 1);
  const minilm = "/minilm/model.onnx";
  const [small, large] = [await cost(options, minilm, sentences(2)), await cost(options, minilm, sentences(20))];
  const [short, long] = [await cost(options, ATTENTION, sequence(400)), await cost(options, ATTENTION, sequence(4000))];
  return {
    "load of 50,000 nodes, ms": many,
    "load of 50,000 nodes over 5,000": many / few,
    "minilm at batch 20 over 2: time": large.time / small.time,
    "minilm at batch 20 over 2: activation memory": large.memory / small.memory,
    "attention at length 4,000 over 400: activation memory": long.memory / short.memory,
  };
}
