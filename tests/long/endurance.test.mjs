// Many runs and loads, and a model of over 2 GB.

import assert from "node:assert/strict";
import { test } from "node:test";
import { testEndurance } from "../support/endurance.mjs";
import { onBothBackends, usePage } from "../support/pages.mjs";

const session = usePage();

onBothBackends(session, (backend) => testEndurance(session.run, backend, { runs: 10_000, cycles: 200 }));

test("a model of 2.2 GB streams to WebGPU from external data", async () => {
  const result = await session.run(async () => {
    const [count, bytes] = [17, 2 ** 27];
    const tables = Array.from({ length: count }, (_, place) => `w${place}`);
    const file = support.onnx({
      nodes: [
        ...tables.map((name) => ["Gather", [name, "ids"], [`${name}_row`]]),
        ["Sum", tables.map((name) => `${name}_row`), ["y"]],
      ],
      inputs: { ids: ["int64", [1]] },
      outputs: { y: ["float32"] },
      constants: Object.fromEntries(
        tables.map((name, place) => [
          name,
          {
            dtype: "float32",
            shape: [bytes / 4],
            external: { location: "weights", offset: place * bytes, length: bytes },
          },
        ]),
      ),
    });
    let sent = 0;
    const pull = (stream) =>
      sent < count * 128
        ? stream.enqueue(new Uint8Array(new Float32Array(2 ** 18).fill(sent++).buffer))
        : stream.close();
    const model = await weft.load(file, {
      backend: "webgpu",
      externalData: { weights: "/weights" },
      fetch: async () => new Response(new ReadableStream({ pull })),
    });
    const { y } = await model.run({ ids: weft.tensor([-1n]) });
    return [y.data[0], (await model.runtime.statistics()).engineBytes < 2 ** 25];
  });
  assert.deepEqual(result, [(128 * 17 * 18) / 2 - 17, true]);
});
