// `weft optimize` and `weft profile`.

import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { generated, modelCase } from "../scripts/lib/python.mjs";
import { scratch } from "./support/files.mjs";
import { optimised, testShrinking, weft } from "./support/optimize.mjs";

const wasteful = generated("wasteful");

test("constants, batch norms, dead nodes and duplicates go", (t) => {
  const { operators, constants, shapes, similarity, stdout } = optimised(t, wasteful, "--dimension", "batch=2");
  assert.deepEqual(operators, [
    "Conv",
    "Clip",
    "Slice",
    "Softmax",
    "Mul",
    "ReduceMean",
    "MatMul",
    "MatMul",
    "Add",
    "Reshape",
  ]);
  assert.deepEqual([constants, shapes], [4, [[2, 16, 6, 6]]]);
  assert.ok(similarity > 0.999999);
  assert.match(stdout, /y +cosine similarity 1\.0+ .*MB became/s);
});

for (const [format, opset, least] of [
  ["f16", 9, 0.9999],
  ["int8", 13, 0.999],
  ["int4", 21, 0.98],
]) {
  test(`${format} weights take an old model to opset ${opset}`, (t) => {
    const report = optimised(t, wasteful, "--weights", format);
    assert.deepEqual([report.opset, report.operators[0]], [opset, format === "f16" ? "Cast" : "DequantizeLinear"]);
    assert.ok(report.similarity > least, String(report.similarity));
  });
}

testShrinking("MiniLM", modelCase("minilm"), ["f16", "int8", "int4"]);

test("a failure leaves the input as it was, and no file behind", (t) => {
  const folder = scratch(t);
  cpSync(wasteful, folder, { recursive: true });
  const [model, out] = [join(folder, "model.onnx"), join(folder, "new.onnx")];
  writeFileSync(join(folder, "cut.onnx"), readFileSync(model).subarray(0, 200));
  const contents = () => readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]);
  const before = contents();
  const attempts = [
    [model, "-o", model],
    [model, "-o", join(folder, "weights.bin")],
    [model, "-o", out, "--dimension", "nothing=1"],
    [join(folder, "cut.onnx"), "-o", out],
    [model, "-o", join(folder, "absent/new.onnx")],
  ];
  assert.deepEqual(
    attempts.map((args) => weft("optimize", ...args).status),
    [2, 2, 1, 1, 1],
  );
  assert.deepEqual(contents(), before);
});

test("weft profile prints each step with its nodes, and writes a trace", (t) => {
  const trace = join(scratch(t), "trace.json");
  assert.match(
    weft("profile", join(wasteful, "model.onnx"), "--trace", trace).stdout,
    /GFLOP\/s.*tiled_matmul +Conv "convolved", BatchNorm.*A run: median/s,
  );
  assert.ok(JSON.parse(readFileSync(trace, "utf8")).traceEvents.length > 3);
});
