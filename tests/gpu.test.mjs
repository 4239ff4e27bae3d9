// What only the WebGPU back end does: optional instructions, and commands that are encoded ahead of their run.

import assert from "node:assert/strict";
import { test } from "node:test";
import { usePage } from "./support/pages.mjs";

const { run } = usePage();

test("optional instructions are used where the features allow them, and only there", async () => {
  const uses = await run(async () => {
    const bytes = support.onnx({
      nodes: [
        ["MatMulInteger", ["a", "b"], ["product"]],
        ["Softmax", ["x"], ["shares"]],
      ],
      inputs: { a: ["uint8", [32, 64]], b: ["int8", [64, 32]], x: ["float32", [4, 1024]] },
      outputs: { product: ["int32"], shares: ["float32"] },
    });
    const uses = [];
    for (const features of [undefined, []]) {
      const runtime = await weft.createRuntime({ backend: "webgpu", features });
      const code = await (await runtime.load(bytes)).explain("code");
      uses.push([code.includes("dot4I8Packed"), code.includes("subgroupAdd")]);
      await runtime.dispose();
    }
    return uses;
  });
  assert.deepEqual(uses, [
    [true, true],
    [false, false],
  ]);
});

test("a long list that is run again sees new inputs, new sizes and kept outputs", async () => {
  const [layers, width] = [27, 8];
  const results = await run(
    async ([layers, width]) => {
      // Each layer rotates its rows by one place.
      const shift = Array.from({ length: width ** 2 }, (_, at) => (Math.floor(at / width) + 1) % width === at % width);
      const runtime = await weft.createRuntime({ backend: "webgpu" });
      const model = await runtime.load(
        support.onnx({
          nodes: Array.from({ length: layers }, (_, layer) => ["MatMul", [`x${layer}`, "shift"], [`x${layer + 1}`]]),
          inputs: { x0: ["float32", ["rows", width]] },
          outputs: { [`x${layers}`]: ["float32"] },
          constants: { shift: support.floats(shift, [width, width]) },
        }),
      );
      const outputs = [];
      for (const [turn, rows] of [2, 2, 2, 2, 3, 3, 3, 900, 2, 2, 2, 2, 2, 2, 2, 2].entries()) {
        const data = Float32Array.from({ length: rows * width }, (_, at) => at + turn);
        const keep = turn >= 9 && turn < 13 ? [`x${layers}`] : [];
        outputs.push((await model.run({ x0: weft.tensor(data, [rows, width]) }, { keep }))[`x${layers}`]);
        await new Promise((resolve) => setTimeout(resolve, 5));
      }
      const results = await Promise.all(
        outputs.map(async (output) => [...(output.data ?? (await output.read()).data)]),
      );
      await runtime.dispose();
      return results;
    },
    [layers, width],
  );
  const source = (at) => at - (at % width) + ((at + layers * (width - 1)) % width);
  assert.deepEqual(
    results.map((data) => data.length / width),
    [2, 2, 2, 2, 3, 3, 3, 900, 2, 2, 2, 2, 2, 2, 2, 2],
  );
  assert.deepEqual(
    results,
    results.map((data, turn) => data.map((_, at) => source(at) + turn)),
  );
});
