// Where the package's files come from, and what a page's policies allow.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { ISOLATION } from "../scripts/lib/serve.mjs";
import { root } from "../scripts/lib/shell.mjs";
import { openPage } from "./support/browser.mjs";
import { scratch } from "./support/files.mjs";
import { assertInstalled, command, install } from "./support/installing.mjs";
import { usePage } from "./support/pages.mjs";
import { send, startServer } from "./support/server.mjs";

const [script, module] = ["worker.js", "weft.wasm"].map((name) => readFileSync(join(root, "dist", name)));
const build = module.subarray(-16).toString();
const assets = (folder, worker, wasm) => ({ [`/${folder}/worker.js`]: worker, [`/${folder}/weft.wasm`]: wasm });
const JS = "text/javascript";

const DOUBLING = `import { load, tensor } from "/dist/index.mjs"; import { scaling } from "/support/onnx.mjs";
  const doubled = async () => (await (await load(scaling(2))).run({ x: tensor([21]) })).y.data[0];`;

const routes = {
  ...assets("untyped", send(script, JS), send(module)),
  ...assets("fallback", send(script, JS), send("<!doctype html>", "text/html")),
  ...assets("workerless", send("<!doctype html>", "text/html"), send(module)),
  ...assets("stale-script", send(String(script).replaceAll(build, "0".repeat(16)), JS), send(module)),
  ...assets("stale-module", send(script, JS), send(Buffer.concat([module.subarray(0, -16), Buffer.alloc(16, "0")]))),
  "/own-worker.js": send(`${DOUBLING} postMessage(await doubled());`, JS),
  "/service-worker.js": send(
    `${DOUBLING} onmessage = (event) => event.waitUntil(doubled().then((y) => event.source.postMessage(y)));`,
    JS,
  ),
};
const session = usePage({ routes });
const cdn = await startServer({
  headers: { "Access-Control-Allow-Origin": "*", "Cross-Origin-Resource-Policy": "cross-origin" },
});
after(cdn.close);

const attempt = async ({ from = "", ...options }) => {
  const { createRuntime, tensor } = await import(`${from}/dist/index.mjs`);
  let outcome;
  const failure = await support.failure(async () => {
    const runtime = await createRuntime({ backend: "wasm", threads: 2, ...options });
    const { y } = await (await runtime.load(support.dense(64, 256))).run({
      x: tensor(support.pattern(6400), [100, 64]),
    });
    const isRight = String(y.data) === String(support.multiplied(support.pattern(6400), support.pattern(64 * 256), 64));
    outcome = `${isRight ? "right" : "wrong"} on ${runtime.info.threads}. ${runtime.info.reasons}`;
  });
  return outcome ?? failure;
};

async function attemptUnder(headers, options = {}) {
  const server = await startServer({ headers });
  const page = await openPage(session.browser, server.origin);
  return page.evaluate(attempt, options).finally(server.close);
}

const policy = (rules) => ({ ...ISOLATION, "Content-Security-Policy": `default-src 'self'; ${rules}` });

test("the packed package runs a model in Node and in a page, and its types resolve", async (t) => {
  const folder = scratch(t);
  install(folder);
  await assertInstalled(folder);
  const entries = ["", "/ort", "/generate", "/image", "/audio"].map((entry) => `weft-runtime${entry}`);
  writeFileSync(join(folder, "types.mts"), entries.map((entry) => `import "${entry}";`).join("\n"));
  command(
    folder,
    join(root, "node_modules/.bin/tsc"),
    "--noEmit",
    "--strict",
    "--module",
    "nodenext",
    "--lib",
    "esnext,dom",
    "types.mts",
  );
  command(folder, process.execPath, "-e", entries.map((entry) => `require("${entry}");`).join(""));
});

test("from another origin, threads included", async () =>
  assert.match(await session.run(attempt, { from: cdn.origin }), /^right on 2/));

test("with only the assets elsewhere", async () =>
  assert.match(await session.run(attempt, { assets: `${cdn.origin}/dist` }), /^right on 2/));

test("under a strict policy without blob:", async () =>
  assert.match(await attemptUnder(policy("script-src 'self' 'wasm-unsafe-eval'")), /^right on 2/));

test("without isolation it takes one thread, and names the headers", async () =>
  assert.match(await attemptUnder({}), /^right on 1\. .*Cross-Origin-Opener-Policy.*Cross-Origin-Embedder-Policy/));

test("a policy that forbids wasm or workers gets the remedy", async () => {
  assert.match(await attemptUnder(policy("script-src 'self'")), /^wasm-blocked: .*wasm-unsafe-eval/);
  const noWorkers = policy("script-src 'self' 'wasm-unsafe-eval'; worker-src 'none'");
  assert.match(await attemptUnder(noWorkers), /^worker-blocked: .*worker: false/);
  assert.match(await attemptUnder(noWorkers, { worker: false }), /^right on 1/);
});

for (const [folder, pattern] of Object.entries({
  untyped: /^right/,
  fallback: /^asset-unavailable: .*text\/html.*assets/,
  absent: /^asset-unavailable: .*404/,
  workerless: /^worker-blocked/,
  "stale-script": /^build-mismatch/,
  "stale-module": /^build-mismatch/,
})) {
  test(`assets that are ${folder}`, async () =>
    assert.match(await session.run(attempt, { assets: `/${folder}/` }), pattern));
}

test("inside a user's worker, and in a service worker", async () => {
  const results = await session.run(async () => {
    const heard = (source) => new Promise((resolve) => source.addEventListener("message", ({ data }) => resolve(data)));
    await navigator.serviceWorker.register("/service-worker.js", { type: "module" });
    navigator.serviceWorker.startMessages();
    (await navigator.serviceWorker.ready).active.postMessage(null);
    return Promise.all([new Worker("/own-worker.js", { type: "module" }), navigator.serviceWorker].map(heard));
  });
  assert.deepEqual(results, [42, 42]);
});
