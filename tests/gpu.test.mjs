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

test("on the page's own device, no error scope of Weft's is open while the page's code runs", async () => {
  const outcome = await run(async () => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const { pushErrorScope, popErrorScope } = GPUDevice.prototype;
    let depth = 0;
    let pushes = 0;
    let timesOpen = 0;
    device.pushErrorScope = (filter) => {
      depth++;
      pushes++;
      // This runs as soon as any other code could.
      queueMicrotask(() => (timesOpen += depth));
      pushErrorScope.call(device, filter);
    };
    device.popErrorScope = () => {
      depth--;
      return popErrorScope.call(device);
    };

    const runtime = await weft.createRuntime({ device });
    const model = await runtime.load(support.scaling(2));
    const x = weft.tensor(new Float32Array(600_000).fill(4));
    await model.run({ x });

    pushErrorScope.call(device, "validation");
    const running = model.run({ x });
    for (let turn = 0; turn < 20; turn++) await null;
    device.createBuffer({ size: 4, usage: 0 });
    const pagesError = (await popErrorScope.call(device)) !== null;
    const last = (await running).y.data.at(-1);

    const buffer = device.createBuffer({ size: 16, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC });
    const borrowed = await runtime.borrow(buffer, [4]);
    buffer.destroy();
    const ownError = await support.failure(model.run({ x: borrowed }));
    await runtime.dispose();
    return { timesOpen, didPush: pushes > 0, pagesError, last, ownError: /WebGPU refused/.test(ownError) };
  });
  assert.deepEqual(outcome, { timesOpen: 0, didPush: true, pagesError: true, last: 8, ownError: true });
});

test("a GPU that proves slow gets its work in more submits, and one that proves quick in fewer", async () => {
  const outcome = await run(async () => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const runtime = await weft.createRuntime({ device });
    // The work is judged by the size of the buffer, and so is large though it takes no time.
    const kernel = await runtime.kernel(
      "@group(0) @binding(0) var<storage, read_write> x: array<u32>; @compute @workgroup_size(1) fn main() { x[0]++; }",
    );
    const { x } = await kernel.run({ x: { shape: [2 ** 22] } }, { workgroups: [1], keep: ["x"] });

    // A clock on which each dispatch takes what the test says.
    const { dispatchWorkgroups } = GPUComputePassEncoder.prototype;
    let time = performance.now();
    let cost = 0;
    let dispatches = 0;
    let submits = 0;
    performance.now = () => time;
    GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...grid) {
      dispatches++;
      dispatchWorkgroups.apply(this, grid);
    };
    device.queue.submit = (commands) => {
      submits++;
      const spent = cost * dispatches;
      dispatches = 0;
      queueMicrotask(() => (time += spent));
      GPUQueue.prototype.submit.call(device.queue, commands);
    };
    const submitsAt = async (milliseconds) => {
      cost = milliseconds;
      for (let round = 0; round < 4; round++) {
        submits = 0;
        const batch = runtime.batch();
        for (let call = 0; call < 16; call++) batch.run(kernel, { x }, { workgroups: [1] });
        await batch.submit();
      }
      return submits;
    };
    const counts = { slow: await submitsAt(20), quick: await submitsAt(0.1) };

    delete performance.now;
    GPUComputePassEncoder.prototype.dispatchWorkgroups = dispatchWorkgroups;
    const runs = (await x.read()).data[0];
    await runtime.dispose();
    return { ...counts, runs };
  });
  assert.deepEqual(outcome, { slow: 16, quick: 1, runs: 1 + 2 * 4 * 16 });
});

test("pipelines start before the weights of a file in memory, or of an external file, have arrived", async () => {
  const outcome = await run(async () => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    let written = 0;
    let writtenBeforePipelines;
    device.queue.writeBuffer = (buffer, offset, bytes) => {
      written += bytes.byteLength;
      GPUQueue.prototype.writeBuffer.call(device.queue, buffer, offset, bytes);
    };
    device.createComputePipelineAsync = (descriptor) => {
      writtenBeforePipelines ??= written;
      return GPUDevice.prototype.createComputePipelineAsync.call(device, descriptor);
    };
    const runtime = await weft.createRuntime({ device });

    const table = Float32Array.from({ length: 1_200_000 }, (_, at) => at);
    const offsets = Float32Array.from({ length: 300 }, (_, at) => -at);
    const file = (large, small) =>
      support.onnx({
        nodes: [
          ["Gather", ["table", "ids"], ["a"]],
          ["Gather", ["offsets", "places"], ["b"]],
          ["Add", ["a", "b"], ["y"]],
        ],
        inputs: { ids: ["int32", [2]], places: ["int32", [2]] },
        outputs: { y: ["float32"] },
        constants: {
          table: { dtype: "float32", shape: [table.length], ...large },
          offsets: { dtype: "float32", shape: [offsets.length], ...small },
        },
      });
    const whole = file({ data: table }, { data: offsets });
    const split = file({ external: { location: "table" } }, { external: { location: "offsets" } });
    const attempt = async (source, externalData) => {
      written = 0;
      writtenBeforePipelines = undefined;
      const model = await runtime.load(source, { externalData });
      const { y } = await model.run({
        ids: weft.tensor(Int32Array.of(5, 1_199_999)),
        places: weft.tensor(Int32Array.of(1, 299)),
      });
      await model.dispose();
      return [writtenBeforePipelines, ...y.data];
    };
    const refusal = async (...args) => (await support.failure(attempt(...args))).split(":")[0];

    const outcome = {
      cut: await refusal(whole.subarray(0, 3_000_000)),
      short: await refusal(split, { table: table.subarray(1), offsets }),
      whole: await attempt(whole),
      split: await attempt(split, { table, offsets }),
    };
    await runtime.dispose();
    return outcome;
  });
  const early = [0, 4, 1_199_700];
  assert.deepEqual(outcome, { cut: "truncated-model", short: "missing-external-data", whole: early, split: early });
});

test("loads that begin before their runtime has started give the right models, also if the device is refused", async () => {
  const outcome = await run(async () => {
    const table = Float32Array.from({ length: 1_200_000 }, (_, at) => at);
    const file = (operator) =>
      support.onnx({
        nodes: [
          ["Gather", ["table", "ids"], ["a"]],
          ["Gather", ["doubled", "ids"], ["b"]],
          [operator, ["a", "b"], ["y"]],
        ],
        inputs: { ids: ["int32", ["count"]] },
        outputs: { y: ["float32"] },
        constants: { doubled: support.floats(table.map((value) => 2 * value)), table: support.floats(table) },
      });
    const answer = async (loading) => {
      const model = await loading;
      const [output] = Object.values(await model.run({ ids: weft.tensor(Int32Array.of(5, 1_199_999)) }));
      return [model.backend, ...output.data];
    };

    // Each call of `loads` finds a default runtime that has only begun to start.
    const atStart = async (options, loads) => {
      const load = (source, more) => weft.load(source, { ...options, ...more });
      const answers = await Promise.all(loads(load));
      await (await load(file("Add"))).runtime.dispose();
      return answers;
    };
    const webgpu = { backend: "webgpu" };
    const outcome = {
      two: await atStart(webgpu, (load) => [answer(load(file("Sub"))), answer(load(file("Add")))]),
      inner: await atStart(webgpu, (load) => [answer(load(file("Sub"), { outputs: ["b"], dimensions: { count: 2 } }))]),
      refused: await atStart(webgpu, (load) => [support.failure(load(file("Unheard")))]),
    };

    const { requestDevice } = GPUAdapter.prototype;
    const info = Object.getOwnPropertyDescriptor(GPUAdapter.prototype, "info");
    Object.defineProperty(GPUAdapter.prototype, "info", { ...info, get: () => ({ vendor: "amd" }) });
    GPUAdapter.prototype.requestDevice = () => Promise.reject(new Error("the driver was reset"));
    outcome.fallback = await atStart({ worker: false }, (load) => [answer(load(file("Sub")))]);
    Object.defineProperty(GPUAdapter.prototype, "info", info);
    GPUAdapter.prototype.requestDevice = requestDevice;
    return outcome;
  });
  assert.deepEqual(outcome.two, [
    ["webgpu", -5, -1_199_999],
    ["webgpu", 15, 3_599_997],
  ]);
  assert.deepEqual(outcome.inner, [["webgpu", 10, 2_399_998]]);
  assert.match(outcome.refused[0], /^unsupported.*Unheard/);
  assert.deepEqual(outcome.fallback, [["wasm", -5, -1_199_999]]);
});
