// What a profile holds, and the tools that try both back ends. No test here judges a time.

import assert from "node:assert/strict";
import { test } from "node:test";
import { usePage } from "./support/pages.mjs";

const { run } = usePage();

const profileOn = (options) =>
  run(async (options) => {
    const runtime = await weft.createRuntime(options);
    const model = await runtime.load(support.dense(64, 64));
    const report = await model.profile({ x: weft.tensor(support.pattern(4096), [64, 64]) }, { runs: 4 });
    await runtime.dispose();
    return { ...report, trace: JSON.parse(weft.chromeTrace(report)) };
  }, options);

test("with timestamps, there is GPU time for the whole and for each step", async () => {
  const { wall, gpu, steps, phases, startup, timer, environment, trace } = await profileOn({ backend: "webgpu" });
  assert.deepEqual([wall.samples.length, gpu.samples.length + timer.dropped], [4, 4]);
  assert.ok(gpu.minimum <= gpu.median && gpu.median <= gpu.p95);
  assert.deepEqual(
    steps.map(({ nodes }) => nodes),
    [['MatMul "layer"']],
  );
  assert.deepEqual(Object.keys(phases), ["messaging", "queueing", "upload", "execution", "wait", "readback"]);
  assert.deepEqual(Object.keys(startup), ["worker", "device", "download", "compilation"]);
  assert.ok(environment.adapter.features.includes("timestamp-query"));
  assert.deepEqual(
    trace.traceEvents.map(({ name, ph }) => [name, ph]),
    [['MatMul "layer"', "X"]],
  );
});

test("without timestamps, or on the CPU, there is no GPU time, and a reason", async () => {
  const [untimed, cpu] = [await profileOn({ backend: "webgpu", features: [] }), await profileOn({ backend: "wasm" })];
  assert.deepEqual([untimed.gpu, untimed.steps, cpu.gpu, cpu.steps.length], [null, [], null, 1]);
  assert.match(untimed.gpuUnavailable, /timestamp-query/);
  assert.match(cpu.gpuUnavailable, /CPU/);
});

test("a kernel has a profile too", async () => {
  const { gpu, steps } = await run(async () => {
    const runtime = await weft.createRuntime({ backend: "webgpu" });
    const kernel = await runtime.kernel(
      "@group(0) @binding(0) var<storage, read_write> x: array<u32>; @compute @workgroup_size(1) fn main() { x[0] = 1u; }",
    );
    return kernel.profile({ x: { shape: [8] } }, { workgroups: [1], runs: 3 });
  });
  assert.deepEqual([gpu.samples.length, steps.length], [3, 1]);
});

test("every tuning gives the same product, and can be passed to load", async () => {
  const outcome = await run(async () => {
    const runtime = await weft.createRuntime({ backend: "webgpu" });
    const [file, x] = [support.dense(260, 128), weft.tensor(support.pattern(128 * 260), [128, 260])];
    const expected = String(support.multiplied(x.data, support.pattern(260 * 128), 260));
    const chosen = await (await runtime.load(file)).tune({ x }, { runs: 1 });
    const agreements = [];
    for (const tuning of [chosen, "balanced", "unsplit", "small-tiles", "large-tiles"])
      agreements.push(String((await (await runtime.load(file, { tuning })).run({ x })).y.data) === expected);
    return [agreements, (await support.failure(runtime.load(file, { tuning: "fast" }))).split(":")[0]];
  });
  assert.deepEqual(outcome, [Array(5).fill(true), "invalid-argument"]);
});

test("disposal waits for a profile or a tuning that is under way", async () => {
  const failures = await run(async () => {
    const failures = [];
    for (const method of ["profile", "tune"]) {
      const model = await weft.load(support.scaling(2), { backend: "webgpu" });
      const call = model[method]({ x: weft.tensor([1]) }, { runs: 1 });
      failures.push(await support.failure(Promise.all([call, model.dispose()])));
    }
    return failures;
  });
  assert.deepEqual(failures, ["no failure", "no failure"]);
});

test("loadFastest keeps the back end with the lower time", async () => {
  const { backend, milliseconds } = await run(async () => {
    const { model, milliseconds } = await weft.loadFastest(support.scaling(2), { x: weft.tensor([1]) });
    await model.run({ x: weft.tensor([1]) });
    return { backend: model.backend, milliseconds };
  });
  assert.equal(milliseconds[backend], Math.min(milliseconds.wasm, milliseconds.webgpu));
});

test("compareBackends names the first node that differs", async () => {
  const [same, different] = await run(async () => {
    const [port, x] = [["float32", [64]], weft.tensor(support.pattern(64))];
    // Without a seed, each back end draws other numbers.
    const nodes = [
      ["Neg", ["x"], ["a"]],
      ["RandomUniformLike", ["a"], ["b"], {}, "dice"],
      ["Add", ["a", "b"], ["y"]],
    ];
    const files = [support.scaling(2), support.onnx({ nodes, inputs: { x: port }, outputs: { y: port } })];
    return Promise.all(files.map((file) => weft.compareBackends(file, { x })));
  });
  assert.equal(same, null);
  assert.deepEqual(different.node, { operator: "RandomUniformLike", name: "dice", outputs: ["b"] });
});
