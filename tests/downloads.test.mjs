// Progress, retries, resumption, checksums and the cache.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { beforeEach, test } from "node:test";
import { gzipSync } from "node:zlib";
import { openPage } from "./support/browser.mjs";
import { dense } from "./support/onnx.mjs";
import { usePage } from "./support/pages.mjs";

/** Over two chunks. A run on ones gives 800 times the weight. */
const fileOf = (weight) => Buffer.from(dense(800, 800, { data: new Float32Array(640_000).fill(weight) }));
const [first, second] = [fileOf(1), fileOf(2)];
const sha256 = createHash("sha256").update(first).digest("hex");

/** How the server answers each coming request; then as `usual`. */
let [script, usual, requests] = [];
const serve =
  (file, { upTo } = {}) =>
  (request, response) => {
    const start = Number(request.headers.range?.match(/\d+/) ?? 0);
    const range = start ? { "content-range": `bytes ${start}-${file.length - 1}/${file.length}` } : {};
    response.writeHead(start ? 206 : 200, {
      etag: `"${file[2000]}${file[2001]}${file[2002]}${file[2003]}"`,
      "content-length": file.length - start,
      "cache-control": "no-store",
      ...range,
    });
    if (upTo) response.write(file.subarray(start, upTo), () => setTimeout(() => response.destroy(), 200));
    else response.end(file.subarray(start));
  };
const status = (code) => (_, response) => response.writeHead(code).end();
const unreachable = (request) => request.socket.destroy();
const route = (request, response) => {
  requests.push(request.headers);
  (script.shift() ?? usual)(request, response);
};

const session = usePage({ routes: { "/model.onnx": route } });
beforeEach(() => {
  [script, usual, requests] = [[], serve(first), []];
});

async function loadAndRun(options) {
  const outcome = { reports: [] };
  const onProgress = ({ loaded, total }) => outcome.reports.push([loaded, total]);
  const failure = await support.failure(async () => {
    const model = await weft.load("/model.onnx", { onProgress, ...options });
    outcome.result = (await model.run({ x: weft.tensor(Array(800).fill(1), [1, 800]) })).y.data[799];
    await model.dispose();
  });
  return { result: failure.split(":")[0], ...outcome, cached: (await weft.listCache()).map(({ size }) => size) };
}
const attempt = (options) => session.run(loadAndRun, options);
const clear = () => session.run(() => weft.clearCache());

test("progress counts the file's own bytes, also when it is compressed and has no length", async () => {
  script = [usual, (_, response) => response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(first))];
  for (const early of [first.length, undefined]) {
    const { reports } = await attempt();
    assert.deepEqual([reports[0][1], reports.at(-1)], [early, [first.length, first.length]]);
  }
});

test("a busy server is asked again, with the caller's headers, and a refusal is final", async () => {
  script = [status(503), status(429)];
  assert.equal((await attempt({ headers: { authorization: "secret" } })).result, 800);
  assert.deepEqual(
    requests.map(({ authorization }) => authorization),
    Array(3).fill("secret"),
  );
  script = [status(403)];
  assert.deepEqual([(await attempt()).result, requests.length], ["download-failed", 4]);
});

test("a broken download resumes, unless the file has changed", async () => {
  script = [serve(first, { upTo: 1_500_000 })];
  assert.equal((await attempt({ sha256 })).result, 800);
  assert.match(requests[1].range, /^bytes=[1-9]/);
  [script, usual] = [[serve(first, { upTo: 1_500_000 })], serve(second)];
  assert.equal((await attempt()).result, 1600);
});

test("a download can be cancelled, and can use the caller's fetch", async () => {
  script = [serve(first, { upTo: 1000 })];
  const outcomes = await session.run(async () => {
    const controller = new AbortController();
    const aborted = await support.failure(
      weft.load("/model.onnx", { signal: controller.signal, onProgress: () => controller.abort() }),
    );
    return [
      aborted.split(":")[0],
      (await weft.load("/elsewhere", { fetch: async () => new Response(support.lookup()) })).inputs[0].name,
    ];
  });
  assert.deepEqual(outcomes, ["aborted", "ids"]);
});

test("the cache revalidates, works offline, and can be listed and cleared", async () => {
  assert.deepEqual((await attempt({ cache: true })).cached, [first.length]);
  usual = serve(first, { upTo: 10 });
  assert.equal((await attempt({ cache: true })).result, 800);
  usual = serve(second);
  assert.equal((await attempt({ cache: true })).result, 1600);
  usual = unreachable;
  assert.equal((await attempt({ cache: true })).result, 1600);
  await clear();
  assert.equal((await attempt({ cache: true, retries: 0 })).result, "download-failed");
});

test("a partial, wrong or damaged file is never served from the cache", async () => {
  script = [serve(first, { upTo: 1_500_000 }), serve(second), serve(first.subarray(0, 1_500_000))];
  for (const [options, result] of [
    [{ retries: 0 }, "download-failed"],
    [{ sha256 }, "checksum-mismatch"],
    [{}, "truncated-model"],
  ]) {
    const outcome = await attempt({ cache: true, ...options });
    assert.deepEqual([outcome.result, outcome.cached], [result, []]);
  }
  await attempt({ cache: true });
  await session.run(async () => {
    const cache = await caches.open((await caches.keys()).find((name) => name.includes(":")));
    await cache.put((await cache.keys())[1], new Response(new Uint8Array(1 << 20)));
  });
  assert.equal((await attempt({ cache: true })).result, 800);
  await clear();
});

test("a cache of format 1, written as docs/cache.md describes it, opens", async () => {
  await session.run(async () => {
    const file = new Uint8Array(await (await fetch("/model.onnx")).arrayBuffer());
    const name = "weft-v1:1:0123456789abcdef";
    const digests = [];
    for (let start = 0; start < file.length; start += 1 << 20) {
      const chunk = file.slice(start, start + (1 << 20));
      await (await caches.open(name)).put(`https://weft.invalid/${digests.length}`, new Response(chunk));
      digests.push(new Uint8Array(await crypto.subtle.digest("SHA-256", chunk)).toHex());
    }
    const url = new URL("/model.onnx", location).href;
    await (await caches.open("weft-v1")).put(
      url,
      Response.json({ url, size: file.length, storedAt: 1, version: '"a"', cache: name, digests }),
    );
  });
  usual = unreachable;
  assert.equal((await attempt({ cache: true })).result, 800);
  await clear();
});

test("two tabs load one model at once, and a full or forbidden store only means no caching", async () => {
  const context = await session.browser.newContext();
  const tabs = await Promise.all([0, 1].map(() => openPage(context, session.origin)));
  const outcomes = () => Promise.all(tabs.map((tab) => tab.evaluate(loadAndRun, { cache: true })));
  assert.deepEqual(
    (await outcomes()).map(({ result }) => result),
    [800, 800],
  );
  assert.equal(await tabs[0].evaluate(async () => (await caches.keys()).length), 2);

  await tabs[0].evaluate(async () => {
    await weft.clearCache();
    Cache.prototype.put = () => Promise.reject(new DOMException("Full", "QuotaExceededError"));
  });
  await tabs[1].evaluate(
    () =>
      Object.defineProperty(globalThis, "caches", {
        get: () => {
          throw new DOMException("Forbidden", "SecurityError");
        },
      }) && null,
  );
  assert.deepEqual(
    (await outcomes()).map(({ result, cached }) => [result, cached]),
    [
      [800, []],
      [800, []],
    ],
  );
});
