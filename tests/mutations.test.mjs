// Seeded damage to real files. Each loads and runs, or gets an error of its own; none crashes the engine.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { createRuntime } from "../dist/index.mjs";
import { readCase } from "./support/cases.mjs";
import { conformanceCases } from "./support/suite.mjs";

test("4,000 damaged files", async () => {
  const [runtime, cases, faults] = [await createRuntime({ threads: 1 }), conformanceCases(), []];
  let [state, survivors] = [1, 0];
  const random = (count) => {
    state = (state * 48271) % 2147483647;
    return state % count;
  };
  for (let round = 0; round < 4000; round++) {
    const { folder, name } = cases[random(cases.length)];
    const { file, inputs } = await readCase(async (name) => new Uint8Array(readFileSync(join(folder, name))).buffer);
    const bytes = new Uint8Array(file);
    const place = random(bytes.length);
    bytes[place] = [bytes[place] + 1, bytes[place] - 1, 0, random(256)][random(4)];
    try {
      const model = await runtime.load(bytes);
      await model.run(inputs, { signal: AbortSignal.timeout(5000) }).finally(() => model.dispose());
      survivors++;
    } catch (error) {
      if (error.name !== "WeftError" || /internal|worker/.test(error.code))
        faults.push(`${name}, byte ${place} = ${bytes[place]}: ${error.message}`);
    }
  }
  await runtime.dispose();
  assert.deepEqual(faults, []);
  assert.ok(survivors > 100);
});
