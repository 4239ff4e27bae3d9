// Real models, from a photo or a prompt to their answers. A software GPU needs an hour for these: see CHROMIUM_FLAGS.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { generated, modelCase } from "../../scripts/lib/python.mjs";
import { expectedIn } from "../support/files.mjs";
import { testShrinking } from "../support/optimize.mjs";
import { onBothBackends, usePage } from "../support/pages.mjs";
import { CASES } from "../support/suite.mjs";

const photo = generated("photo", { extra: "export" });
const llm = generated("llm", { extra: "export" });
const published = generated("published", { extra: "optimum" });
const session = usePage({ folders: CASES });

const see = (name, after) =>
  session.run(
    async ([folder, after]) => {
      const { createImagePipeline } = await import("/dist/image.mjs");
      const steps = [{ op: "preprocessor", config: await (await fetch(`${folder}/preprocessor_config.json`)).json() }];
      const model = await runtime.load(`${folder}/model.onnx`);
      return (await createImagePipeline({ model, steps, after }))
        .run("/cases/photo/photo.png")
        .finally(() => model.dispose());
    },
    [`/cases/photo/${name}`, after],
  );

const reply = (folder, file, prompt, maxTokens) =>
  session.run(
    async ([folder, file, prompt, maxTokens]) => {
      const generator = await (await import("/dist/generate.mjs")).loadGenerator(folder, { runtime, file });
      const [reply, held] = [generator.generate(prompt, { maxTokens, temperature: 0, endTokens: [] }), []];
      for await (const _ of reply) held.push(await runtime.statistics());
      await generator.dispose();
      return { tokens: reply.tokens, held: [held[held.length >> 3], held.at(-1)] };
    },
    [folder, file, prompt, maxTokens],
  );

onBothBackends(session, (backend) => {
  for (const name of ["resnet-50", "vit-base-patch16-224"]) {
    test(`${name} gives its Python pipeline's top five on ${backend}`, async () =>
      assert.deepEqual(
        (await see(name, { op: "classify" })).map(({ index }) => index),
        expectedIn(photo, name).labels,
      ));
  }

  test(`DETR gives its Python pipeline's boxes on ${backend}`, async () => {
    const found = await see("detr-resnet-50", { op: "detect", format: "detr", threshold: 0.7 });
    const { labels, boxes } = expectedIn(photo, "detr-resnet-50");
    assert.deepEqual(
      found.map(({ index }) => index),
      labels,
    );
    const inside = (edge, side) => Math.min(Math.max(edge, 0), side % 2 ? 512 : 431);
    for (const [place, { box }] of found.entries())
      assert.ok(
        Object.values(box).every((edge, side) => Math.abs(edge - inside(boxes[place][side], side)) < 0.5),
        JSON.stringify([box, boxes[place]]),
      );
  });

  for (const [file, tokens] of Object.entries(expectedIn(llm).tokens)) {
    test(`SmolLM2's ${file} gives native ONNX Runtime's tokens on ${backend}`, async () =>
      assert.deepEqual(
        (await reply("/cases/llm", `onnx/${file}`, expectedIn(llm).chat, tokens.length)).tokens,
        tokens,
      ));
  }

  test(`distilgpt2 gives PyTorch's tokens on ${backend}`, async () => {
    const { prompt, tokens } = expectedIn(published, "distilgpt2");
    assert.deepEqual((await reply("/cases/published/distilgpt2", undefined, prompt, tokens.length)).tokens, tokens);
  });

  test(`over 2,000 tokens only the cache grows, on ${backend}`, async (t) => {
    const {
      held: [early, late],
    } = await reply("/cases/llm", undefined, "Once", 2000);
    const [file, cache] = [readFileSync(join(llm, "onnx/model_q4.onnx")).length, 2001 * 30 * 2 * 3 * 64 * 4];
    t.diagnostic(`${late.bytesHeld} bytes held, for a file of ${file} and a cache of ${cache}`);
    assert.ok(late.bytesHeld <= 1.3 * (file + cache));
    assert.ok(late.engineBytes <= early.engineBytes + 2 ** 20 && late.tensors <= early.tensors + 60);
  });
});

testShrinking("ResNet-50", modelCase("resnet50"), ["f16", "int8"]);
