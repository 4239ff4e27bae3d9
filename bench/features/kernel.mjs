// A user's kernel through Weft, against the same dispatch in raw WebGPU in a worker.

import { createRuntime, tensor } from "/dist/index.mjs";
import { median, race } from "./timing.mjs";

const matmul = (size) => `
  @group(0) @binding(0) var<storage> a: array<f32>;
  @group(0) @binding(1) var<storage, read_write> c: array<f32>;
  @compute @workgroup_size(16, 16) fn main(@builtin(global_invocation_id) id: vec3u) {
    var sum = 0.0;
    for (var step = 0u; step < ${size}u; step++) { sum += a[id.y * ${size}u + step] * a[step * ${size}u + id.x]; }
    c[id.y * ${size}u + id.x] = sum;
  }`;

async function contenders(runtime, size) {
  const worker = new Worker(new URL("raw-webgpu.mjs", import.meta.url), { type: "module" });
  const raw = (message) =>
    new Promise((resolve, reject) => {
      Object.assign(worker, { onmessage: ({ data }) => resolve(data), onerror: reject });
      worker.postMessage(message);
    });
  await raw({ code: matmul(size), size });
  const upload = () => runtime.upload(tensor(new Float32Array(size * size).fill(1)));
  const call = [
    { a: await upload(), c: await upload() },
    { invocations: [size, size], keep: ["c"] },
  ];
  return { raw, kernel: await runtime.kernel(matmul(size)), call };
}

export async function measure(options) {
  const runtime = await createRuntime(options);
  const report = {};
  for (const size of [64, 1024]) {
    const { raw, kernel, call } = await contenders(runtime, size);
    const [ours, plain, prompted] = await race(
      [() => kernel.run(...call), () => raw("run"), () => raw("prompt")],
      10,
      1,
      20,
    );
    report[`${size}²: kernel.run, ms`] = ours;
    report[`${size}²: over raw WebGPU`] = ours / plain;
    report[`${size}²: over raw WebGPU that prompts the GPU process`] = ours / prompted;
  }
  const { raw, kernel, call } = await contenders(runtime, 4096);
  const stamped = [];
  while (stamped.length < 10) stamped.push(await raw("time"));
  const { gpu } = await kernel.profile(call[0], { invocations: call[1].invocations, outputs: [], runs: 10 });
  return {
    ...report,
    "4096²: profiled GPU time, ms": gpu.median,
    "4096²: over raw timestamps": gpu.median / median(stamped),
  };
}
