// Unmodified transformers.js, on Weft and on onnxruntime-web, told apart by an import map alone.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { ensurePackages } from "../../scripts/lib/packages.mjs";
import { generated } from "../../scripts/lib/python.mjs";
import { root } from "../../scripts/lib/shell.mjs";
import { relativeError } from "../support/cases.mjs";
import { usePage } from "../support/pages.mjs";
import { send } from "../support/server.mjs";
import { CASES } from "../support/suite.mjs";

const project = join(root, "tests/long/transformers");
ensurePackages(project);
for (const [script, extra] of [["sentences"], ["speech"], ["published", "optimum"], ["photo", "export"]])
  generated(script, { extra });

const ENGINES = { weft: "/dist/ort.mjs", ort: "/modules/onnxruntime-web/dist/ort.webgpu.min.mjs" };
const pageFor = (engine) =>
  send(
    `<script type="importmap">${JSON.stringify({ imports: { "onnxruntime-web/webgpu": engine, "onnxruntime-common": engine } })}</script>`,
    "text/html",
  );
const routes = Object.fromEntries(Object.entries(ENGINES).map(([name, engine]) => [`/${name}`, pageFor(engine)]));
const session = usePage({ routes, folders: { ...CASES, "/modules/": join(project, "node_modules") } });

/** What a pipeline gives on Weft, and then on onnxruntime-web's CPU back end. */
async function onBoth(task, model, { device = "wasm" }, input, options) {
  const results = [];
  for (const engine of Object.keys(ENGINES)) {
    await session.page.goto(`${session.origin}/${engine}`);
    const use = async ([task, model, settings, input, options]) => {
      const { env, pipeline } = await import("/modules/@huggingface/transformers/dist/transformers.web.js");
      Object.assign(env, {
        allowLocalModels: true,
        allowRemoteModels: false,
        useBrowserCache: false,
        localModelPath: "/cases/",
      });
      env.backends.onnx.wasm.wasmPaths = "/modules/onnxruntime-web/dist/";
      const given = String(input).endsWith(".bin") ? new Float32Array(await (await fetch(input)).arrayBuffer()) : input;
      const result = await (await pipeline(task, model, settings))(given, options);
      return result.data ? [...result.data] : result;
    };
    results.push(
      await session.run(use, [
        task,
        model,
        { device: engine === "weft" ? device : "wasm", dtype: "fp32" },
        input,
        options,
      ]),
    );
  }
  return results;
}

for (const device of ["wasm", "webgpu"]) {
  test(`feature extraction on ${device}`, async () => {
    const results = await onBoth("feature-extraction", "sentences", { device }, ["A cat", "Two dogs bark"], {
      pooling: "mean",
    });
    assert.ok(results[0].length === 768 && relativeError(...results) < 1e-4);
  });

  test(`text generation on ${device}`, async () => {
    const [weft, ort] = await onBoth("text-generation", "published/distilgpt2", { device }, "The sky is", {
      max_new_tokens: 5,
      do_sample: false,
    });
    assert.deepEqual(weft, ort);
  });
}

test("image classification", async () => {
  const [weft, ort] = await onBoth("image-classification", "published/resnet-50", {}, "/cases/photo/photo.png");
  assert.deepEqual(
    weft.map(({ label }) => label),
    ort.map(({ label }) => label),
  );
  assert.ok(Math.abs(weft[0].score - ort[0].score) < 1e-4);
});

test("speech recognition with Whisper's merged decoder", async () => {
  const [weft, ort] = await onBoth(
    "automatic-speech-recognition",
    "published/whisper-tiny",
    {},
    "/cases/speech/wave.bin",
    { max_new_tokens: 12 },
  );
  assert.ok(ort.text.length > 0);
  assert.deepEqual(weft, ort);
});
