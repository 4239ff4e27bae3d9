// The GPU's own time on float16 twins from tools/cases/halve.py, over that on their float32 originals.

import { createRuntime } from "/dist/index.mjs";
import { readCase, reader, relativeError } from "/tests/support/page.mjs";

const CASES = ["minilm", "minilm-batch", "resnet50", "mobilenetv2", "vit", "whisper-encoder", "matmul-4096"];

/** An idle GPU lowers its clocks, which only ever slows a round. */
const ROUNDS = 3;

/** Checks a case, and gives a function that times it. */
async function prepare(runtime, name) {
  const { spec, file, inputs, expected } = await readCase(reader(`/${name}`));
  const model = await runtime.load(file);
  const outputs = await model.run(inputs);
  for (const [output, { data }] of Object.entries(expected)) {
    const error = relativeError(outputs[output].data, data);
    if (!(error <= spec.tolerance)) throw new Error(`${name} has a relative error of ${error}`);
  }
  const options = name.startsWith("matmul") ? { runs: 1, warmup: 1 } : { runs: 7 };
  return { model, time: async () => (await model.profile(inputs, options)).gpu.median };
}

/** The least GPU time of each, as they take turns. */
async function leastTimes(contenders) {
  const times = contenders.map(() => Infinity);
  for (let round = 0; round < ROUNDS; round++)
    for (const [place, { time }] of contenders.entries()) times[place] = Math.min(times[place], await time());
  for (const { model } of contenders) await model.dispose();
  return times;
}

export async function measure(options) {
  const full = await createRuntime(options);
  const { features } = full.info.adapter;
  const plain = await createRuntime({ ...options, features: features.filter((name) => name !== "shader-f16") });

  const report = {};
  for (const name of CASES) {
    const contenders = [await prepare(plain, name), await prepare(plain, `${name}-f16`)];
    if (features.includes("shader-f16")) contenders.push(await prepare(full, `${name}-f16`));
    const [original, unpacked, native] = await leastTimes(contenders);
    report[`${name}: float32, ms`] = original;
    report[`${name}: float16 without shader-f16, over that`] = unpacked / original;
    if (native) report[`${name}: float16 with it`] = native / original;
  }
  return report;
}
