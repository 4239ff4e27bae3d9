// The models that `weft optimize` writes, against their originals.

import { createRuntime } from "/dist/index.mjs";
import { readCase, reader } from "/tests/support/page.mjs";
import { race } from "./timing.mjs";

const SHRUNK = { minilm: ["f16", "int8", "int4"], resnet50: ["f16", "int8"] };

export async function measure(options) {
  const runtime = await createRuntime(options);
  const report = {};
  for (const [name, formats] of Object.entries(SHRUNK)) {
    const { inputs } = await readCase(reader(`/${name}`));
    const files = ["model", ...formats.map((format) => `model-${format}`)];
    const models = await Promise.all(files.map((file) => runtime.load(`/${name}/${file}.onnx`)));
    const works = models.map((model) => () => model.run(inputs));
    const [original, ...times] = await race(works, options.backend === "wasm" ? 20 : 100);
    for (const [place, format] of formats.entries())
      report[`${name}, ${format}: time over float32's`] = times[place] / original;
    await Promise.all(models.map((model) => model.dispose()));
  }
  return report;
}
