// Tokens a second through `weft-runtime/generate`, with the tokeniser and the sampler.

import { loadGenerator } from "/dist/generate.mjs";
import { median } from "./timing.mjs";

const QUESTION = "Explain in detail how a web browser turns a page's source into pixels.";

export async function measure(options) {
  const generator = await loadGenerator("/llm/", options);
  const report = {};
  for (const [name, temperature] of Object.entries({ greedy: 0, sampled: 0.8 })) {
    const rates = [];
    for (let seed = 0; seed < 5; seed++) {
      const reply = generator.generate([{ role: "user", content: QUESTION }], {
        maxTokens: 64,
        endTokens: [],
        temperature,
        seed,
      });
      await Array.fromAsync(reply);
      rates.push(reply.statistics.decodeTokensPerSecond);
    }
    report[`${name}: tokens a second`] = median(rates);
  }
  const { headers } = await fetch("/llm/onnx/model_q4.onnx", { method: "HEAD" });
  const { bytesHeld } = await generator.model.runtime.statistics();
  return { ...report, "bytes held, cache included, over the file's": bytesHeld / headers.get("Content-Length") };
}
