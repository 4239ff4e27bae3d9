// The GPU's own time on float16 twins from tools/cases/halve.py, over that on their float32 originals.

import { createRuntime } from "/dist/index.mjs";
import { readCase, reader, relativeError } from "/tests/support/page.mjs";

const CASES = ["minilm", "minilm-batch", "resnet50", "mobilenetv2", "vit", "whisper-encoder", "matmul-4096"];

async function gpuTime(runtime, name) {
  const { spec, file, inputs, expected } = await readCase(reader(`/${name}`));
  const model = await runtime.load(file);
  const outputs = await model.run(inputs);
  for (const [output, { data }] of Object.entries(expected)) {
    const error = relativeError(outputs[output].data, data);
    if (!(error <= spec.tolerance)) throw new Error(`${name} has a relative error of ${error}`);
  }
  const { gpu } = await model.profile(inputs, { runs: name.startsWith("matmul") ? 3 : 20 });
  await model.dispose();
  return gpu.median;
}

export async function measure(options) {
  const full = await createRuntime(options);
  const { features } = full.info.adapter;
  const plain = await createRuntime({ ...options, features: features.filter((name) => name !== "shader-f16") });

  const report = {};
  for (const name of CASES) {
    const original = await gpuTime(plain, name);
    report[`${name}: float32, ms`] = original;
    report[`${name}: float16 without shader-f16, over that`] = (await gpuTime(plain, `${name}-f16`)) / original;
    if (features.includes("shader-f16"))
      report[`${name}: float16 with it`] = (await gpuTime(full, `${name}-f16`)) / original;
  }
  return report;
}
