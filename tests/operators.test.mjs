// Every case on the CPU, and a spread of them on the other tiers and on a software GPU. tests/long has the rest.

import { test } from "node:test";
import { generated } from "../scripts/lib/python.mjs";
import { assertAllPass, assertConforms, casesIn, conformanceCases, spread } from "./support/suite.mjs";

const [WASM, WEBGPU] = [{ backend: "wasm", threads: 1 }, { backend: "webgpu" }];
const graphs = casesIn(generated("graphs", { args: ["200"] }));
const [edges, fused] = [casesIn(generated("edges")), casesIn(generated("fused"))];
const [integers, windows] = [casesIn(generated("integers")), casesIn(generated("windows"))];
const conformance = conformanceCases();

test("ONNX's node tests on wasm", (t) => assertConforms(t, conformance, WASM));
test("a spread of ONNX's node tests on WebGPU", (t) => assertConforms(t, spread(conformance, 17), WEBGPU));

test("the edge cases on wasm", () => assertAllPass(edges, WASM));
test("the edge cases on WebGPU", () => assertAllPass(edges, WEBGPU));
test("ONNX Runtime's operators on wasm", () => assertAllPass(fused, WASM));
test("a spread of ONNX Runtime's operators on WebGPU", () => assertAllPass(spread(fused, 3), WEBGPU));

test("reductions over windows on wasm", () => assertAllPass(windows, WASM));
test("a spread of them on WebGPU", () => assertAllPass(spread(windows, 3), WEBGPU));

test("integer products on wasm", () => assertAllPass(integers, WASM));
test("integer products on packed dot products", async () => {
  const features = ["packed_4x8_integer_dot_product"];
  await assertAllPass(integers, { ...WEBGPU, features });
});
test("integer products without them", () => assertAllPass(spread(integers, 3), { ...WEBGPU, features: [] }));

for (const tier of ["scalar", "simd", "relaxed-simd"]) {
  for (const threads of [1, 3]) {
    const cases = tier === "relaxed-simd" ? graphs : [...spread(graphs, 3), ...fused];
    test(`random graphs on ${tier}, ${threads} threads`, () => assertAllPass(cases, { ...WASM, tier, threads }));
  }
}
test("random graphs on Arm's tiles", () => assertAllPass([...graphs, ...fused], { ...WASM, tiles: "arm" }));
test("random graphs on WebGPU", () => assertAllPass(spread(graphs, 9), WEBGPU));

test("random graphs with WebGPU's limits forced down", () => {
  const limits = {
    maxStorageBufferBindingSize: 1 << 17,
    maxStorageBuffersPerShaderStage: 8,
    maxComputeWorkgroupsPerDimension: 48,
    maxComputeWorkgroupStorageSize: 16384,
  };
  return assertAllPass(spread(graphs.slice(1), 15), { ...WEBGPU, limits, features: [] });
});
