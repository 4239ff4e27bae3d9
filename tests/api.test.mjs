// Loading and running models in a page, and what bad input gets.

import assert from "node:assert/strict";
import { test } from "node:test";
import { modelCase } from "../scripts/lib/python.mjs";
import { dense, multiplied, pattern } from "./support/onnx.mjs";
import { onBothBackends, usePage } from "./support/pages.mjs";
import { send } from "./support/server.mjs";
import { addressOf, CASES } from "./support/suite.mjs";

const outside = (location) => dense(40, 50, { external: { location, offset: 8, length: 8000 } });
const routes = {
  "/dense.onnx": send(dense(40, 50)),
  "/outside.onnx": send(outside("weights.bin")),
  "/orphan.onnx": send(outside("absent.bin")),
  "/weights.bin": send(Buffer.concat([Buffer.alloc(8), Buffer.from(pattern(2000).buffer)])),
  "/page.onnx": send("<!doctype html><title>Not found</title>", "text/html"),
};
const minilm = addressOf(modelCase("minilm"));
const session = usePage({ routes, folders: CASES });
const { run } = session;

onBothBackends(session, (backend) => {
  test("a model loads from a URL, a Blob, bytes and external data", async () => {
    const results = await run(async () => {
      const bytes = support.dense(40, 50);
      const results = [];
      for (const source of ["/dense.onnx", new Blob([bytes]), bytes, bytes.buffer, "/outside.onnx"]) {
        const model = await runtime.load(source);
        const x = weft.tensor(support.pattern(120), [3, 40]);
        const { y } = await model.run({ x });
        results.push({ ...y, data: [...y.data], kept: x.data.length, backend: model.backend, inputs: model.inputs });
      }
      return results;
    });
    const inputs = [{ name: "x", dtype: "float32", shape: ["rows", 40], optional: false }];
    const data = [...multiplied(pattern(120), pattern(2000), 40)];
    assert.deepEqual(results, Array(5).fill({ data, shape: [3, 50], dtype: "float32", kept: 120, backend, inputs }));
  });

  test("overlapping calls each get their own result", async () => {
    const results = await run(async () => {
      const model = await runtime.load(support.scaling(3));
      const calls = [1, 2, 3, 4].map((length) => model.run({ x: weft.tensor(Array(length).fill(length)) }));
      return (await Promise.all(calls)).map(({ y }) => [...y.data]);
    });
    assert.deepEqual(results, [[3], [6, 6], [9, 9, 9], [12, 12, 12, 12]]);
  });

  test("a large input is read before the call returns, at any length and however calls overlap", async () => {
    const wrong = await run(async () => {
      const ports = { inputs: { x: ["uint8", ["length"]] }, outputs: { y: ["uint8"] } };
      const model = await runtime.load(support.onnx({ nodes: [["BitwiseNot", ["x"], ["y"]]], ...ports }));
      async function wrongIn(length) {
        const data = new Uint8Array(length).map((_, at) => (at + length) % 251);
        const call = model.run({ x: weft.tensor(data) });
        data.fill(0);
        const { y } = await call;
        return y.data.length - length || y.data.filter((value, at) => value !== 255 - ((at + length) % 251)).length;
      }
      const [lengths, counts] = [[300_001, 5 << 20, (2 << 20) + 3, 1 << 18], []];
      for (const length of lengths) counts.push(await wrongIn(length));
      return [...counts, ...(await Promise.all(lengths.map(wrongIn)))];
    });
    assert.deepEqual(wrong, Array(8).fill(0));
  });

  test("channels-last data is transposed on the device, also once it is resident", async () => {
    const result = await run(async () => {
      const port = ["float32", [1, 2, 1, 3]];
      const model = await runtime.load(
        support.onnx({ nodes: [["Neg", ["x"], ["y"]]], inputs: { x: port }, outputs: { y: port } }),
      );
      const feed = (options) => model.run({ x: weft.tensor([1, 2, 3, 4, 5, 6], [1, 1, 3, 2], options) });
      const x = await runtime.upload(weft.tensor([1, 2, 3, 4, 5, 6], [1, 1, 3, 2], { layout: "nhwc" }));
      const results = [await feed({ layout: "nhwc" }), await model.run({ x }), await model.run({ x: await x.read() })];
      return [await support.failure(feed()), ...results.map(({ y }) => [...y.data])];
    });
    assert.match(result[0], /^wrong-shape: .*layout: "nhwc"/);
    assert.deepEqual(result.slice(1), Array(3).fill([-1, -3, -5, -2, -4, -6]));
  });

  test("each bad file has its own error", async () => {
    const failures = await run(async () => {
      const [whole, port] = [support.dense(40, 50), ["float32", [1]]];
      const graph = (...nodes) => support.onnx({ nodes, inputs: { x: port }, outputs: { y: port } });
      const sources = [
        whole.slice(0, 4000),
        new TextEncoder().encode("\x89PNG, and so no model"),
        "/page.onnx",
        new Blob(["version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"]),
        "/orphan.onnx",
        graph(["Frobnicate", ["x"], ["a"]], ["custom.Twiddle", ["a"], ["y"]]),
        graph(["Add", ["x", "y"], ["a"]], ["Neg", ["a"], ["y"]]),
        support.dense(2, 2, { external: { location: "../secret" } }),
        "/absent.onnx",
        7,
      ];
      const failures = [];
      for (const source of sources) failures.push(await support.failure(runtime.load(source)));
      return failures;
    });
    const expected = [
      /^truncated-model/,
      /^not-onnx/,
      /^html-page/,
      /^git-lfs-pointer/,
      /^missing-external-data: .*absent\.bin/,
      /^unsupported-operator: .*(Frobnicate.*Twiddle|Twiddle.*Frobnicate)/s,
      /^invalid-model: .*its own result/,
      /^invalid-model: .*folder/,
      /^download-failed: .*404/,
      /^invalid-argument/,
    ];
    for (const [place, pattern] of expected.entries()) assert.match(failures[place], pattern);
  });

  test("each bad input has its own error, and the next call works", async () => {
    const outcomes = await run(async () => {
      const model = await runtime.load(support.lookup());
      const ids = weft.tensor([2n, -3n]);
      const calls = [
        [{}],
        [{ ids, extra: ids }],
        [{ ids: weft.tensor([1]) }],
        [{ ids: weft.tensor([1n], [1, 1]) }],
        [{ ids: weft.tensor([1n, 3n]) }],
        [{ ids: weft.tensor([2n ** 32n]) }],
        [{ ids }, { outputs: ["z"] }],
      ];
      const outcomes = [];
      for (const call of calls)
        outcomes.push([await support.failure(model.run(...call)), [...(await model.run({ ids })).y.data]]);
      await model.dispose();
      return [...outcomes, [await support.failure(model.run({ ids })), [30, 10]]];
    });
    const codes = [
      "missing-input",
      "unknown-input",
      "wrong-type",
      "wrong-shape",
      "index-out-of-range",
      "index-out-of-range",
      "unknown-output",
      "disposed",
    ];
    assert.deepEqual(
      outcomes.map(([failure, next]) => [failure.split(":")[0], next]),
      codes.map((code) => [code, [30, 10]]),
    );
    assert.match(outcomes[4][0], /words/);
  });

  test("MiniLM compiles nothing for another length or batch, and refuses a sequence past its positions", async () => {
    const outcome = await run(async (folder) => {
      const model = await runtime.load(`${folder}/model.onnx`);
      const embed = (...shape) => {
        const filled = (value) => weft.tensor(Array(shape[0] * shape[1]).fill(value), shape);
        return model.run({ input_ids: filled(2000n), attention_mask: filled(1n), token_type_ids: filled(0n) });
      };
      const counts = [];
      for (const shape of [
        [1, 16],
        [1, 19],
        [2, 17],
      ]) {
        await embed(...shape);
        counts.push((await runtime.statistics()).kernelsCompiled);
      }
      const failure = await support.failure(embed(1, 513));
      await model.dispose();
      return { counts, failure };
    }, minilm);
    assert.deepEqual(outcome.counts, Array(3).fill(outcome.counts[0]));
    assert.match(outcome.failure, /^(index-out-of-range|wrong-shape): .*51[23]/);
  });

  test("a kept output feeds another model, and is counted until it is disposed", async () => {
    const outcome = await run(async () => {
      const [twice, thrice] = await Promise.all([2, 3].map((factor) => runtime.load(support.scaling(factor))));
      const x = await runtime.upload(weft.tensor(new Float32Array(1000).fill(5)));
      const { y } = await twice.run({ x }, { keep: ["y"] });
      const values = [(await thrice.run({ x: y })).y.data[999], (await y.read()).data[0], (await x.read()).data[0]];
      const { bytesHeld } = await runtime.statistics();
      await y.dispose();
      const freed = bytesHeld - (await runtime.statistics()).bytesHeld;
      return { values, isFreed: freed >= 4000, failure: (await support.failure(thrice.run({ x: y }))).split(":")[0] };
    });
    assert.deepEqual(outcome, { values: [30, 10, 5], isFreed: true, failure: "disposed" });
  });

  test("names from the file never become code", async () => {
    const outcome = await run(async () => {
      const [name, port] = ['*/ } "\n<img src=x> fn main', ["float32", ["a\n}"]]];
      const file = support.onnx({
        nodes: [["Neg", [name], ["__proto__"], {}, name]],
        inputs: { [name]: port },
        outputs: { ["__proto__"]: port },
      });
      const model = await runtime.load(file);
      const outputs = await model.run({ [name]: weft.tensor([4]) });
      return [
        Object.entries(outputs).map(([key, { data }]) => [key, data[0]]),
        (await model.explain("code")).includes("img"),
      ];
    });
    assert.deepEqual(outcome, [[["__proto__", -4]], false]);
  });

  test("a runtime can stay in the calling thread", async () => {
    const result = await run(async (backend) => {
      const local = await weft.createRuntime({ backend, worker: false });
      const { y } = await (await local.load(support.scaling(2))).run({ x: weft.tensor([21]) });
      await local.dispose();
      return y.data[0];
    }, backend);
    assert.equal(result, 42);
  });
});

test("a transfer empties the caller's arrays at once, with a worker or without", async () => {
  const outcomes = await run(async () => {
    const outcomes = [];
    for (const worker of [true, false]) {
      const model = await weft.load(support.scaling(2), { worker });
      const data = new Float32Array(1 << 17).fill(3);
      const call = model.run({ x: weft.tensor(data) }, { transfer: true });
      outcomes.push([data.length, (await call).y.data.at(-1)]);
    }
    return outcomes;
  });
  assert.deepEqual(outcomes, Array(2).fill([0, 6]));
});

test("a mistaken option is refused by name", async () => {
  const failures = await run(async () => {
    const file = support.scaling(2);
    const model = await weft.load(file);
    const transferred = new ArrayBuffer(8);
    transferred.transfer();
    const attempts = {
      signal: () => model.run({ x: weft.tensor([1]) }, { signal: new AbortController() }),
      onProgress: () => weft.load(file, { onProgress: true }),
      externalData: () => weft.load(file, { externalData: new Map() }),
      Operator: () => weft.load(file, { operators: { Twiddle: null } }),
      createRuntime: () => weft.load(file, { device: {} }),
      transferred: () => weft.load(transferred),
      GPUDevice: async () => weft.createRuntime({ device: await navigator.gpu.requestAdapter() }),
      limits: () => weft.createRuntime({ limits: { maxBufferSize: "small" } }),
      features: () => weft.createRuntime({ features: "subgroups" }),
      "input name": () => model.runtime.batch().run(model),
    };
    return Promise.all(Object.entries(attempts).map(async ([word, work]) => [word, await support.failure(work)]));
  });
  for (const [word, failure] of failures) assert.match(failure, new RegExp(`^invalid-argument: .*${word}`));
});

test('"auto" takes the CPU over a software adapter, and says so', async () => {
  const info = await run(async () => (await weft.load(support.scaling(1))).runtime.info);
  assert.equal(info.backend, "wasm");
  assert.match(info.reasons.join(), /software/);
});

test("results do not depend on the number of threads", async () => {
  const [one, several] = await run(async (folder) => {
    const { inputs } = await support.readCase(support.reader(folder));
    const results = [];
    for (const threads of [1, 3]) {
      const local = await weft.createRuntime({ backend: "wasm", threads });
      const outputs = await (await local.load(`${folder}/model.onnx`)).run(inputs);
      results.push({ threads: local.info.threads, data: outputs.last_hidden_state.data.join() });
      await local.dispose();
    }
    return results;
  }, minilm);
  assert.deepEqual([one.threads, several.threads], [1, 3]);
  assert.ok(one.data === several.data);
});
