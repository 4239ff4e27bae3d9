// Firefox and WebKit, as Debian builds them. Playwright drives neither, so the page reports to the server.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { installSystemPackages } from "../../scripts/lib/chromium.mjs";
import { generated } from "../../scripts/lib/python.mjs";
import { output, which } from "../../scripts/lib/shell.mjs";
import { scratch } from "../support/files.mjs";
import { send, startServer } from "../support/server.mjs";
import { addressOf, CASES, casesIn, conformanceCases, spread } from "../support/suite.mjs";

const plain = conformanceCases().filter(
  ({ class: kind, name }) =>
    kind === "core" && !/image_decoder|dequantizepacked|dft_inverse|dilations_large/.test(name),
);
const cases = [
  ...spread(plain, 20),
  ...spread(casesIn(generated("graphs", { args: ["200"] })), 10),
  ...spread(casesIn(generated("fused")), 4),
];

async function check(backend, addresses) {
  const [weft, support] = await Promise.all([import("/dist/index.mjs"), import("/support/page.mjs")]);
  const [runtime, failures] = [await weft.createRuntime({ backend, threads: 2 }), []];
  for (const address of addresses) {
    const { wrong, refused } = await support.runCase(runtime, support.reader(address));
    if (wrong ?? refused) failures.push(`${address}: ${wrong ?? refused}`);
  }
  return { info: runtime.info, failures };
}

async function assertPasses(context, backend, program, args, env) {
  const call = `(${check})(...${JSON.stringify([backend, cases.map(({ folder }) => addressOf(folder))])})`;
  const page = `<script type="module">fetch("/report", { method: "POST", body: JSON.stringify(await ${call}.catch((error) => ({ failures: [String(error)] }))) });</script>`;
  const routes = { "/check": send(page, "text/html") };
  const reported = new Promise((resolve) => {
    routes["/report"] = (request, response) => resolve(json(request).finally(() => response.end()));
  });
  const server = await startServer({ routes, folders: CASES });
  const browser = spawn(program, [...args, `${server.origin}/check`], {
    stdio: "ignore",
    detached: true,
    env: { ...process.env, ...env },
  });
  context.after(() => {
    process.kill(-browser.pid);
    server.close();
  });
  const { info, failures } = await reported;
  assert.deepEqual([failures, info?.backend], [[], backend]);
  context.diagnostic(
    `${cases.length} cases; ${info.tier}, ${info.threads} threads; ${info.adapter?.features ?? ""} ${info.reasons}`,
  );
}

const timeout = 600_000;

for (const backend of ["wasm", "webgpu"]) {
  test(`Firefox on ${backend}`, { timeout }, (t) => {
    if (!which("firefox-esr", "firefox")) installSystemPackages("firefox-esr", "mesa-vulkan-drivers", "libvulkan1");
    const profile = scratch(t);
    writeFileSync(
      join(profile, "user.js"),
      ["dom.webgpu.enabled", "dom.webgpu.workers.enabled", "gfx.webgpu.ignore-blocklist"]
        .map((name) => `user_pref("${name}", true);\n`)
        .join(""),
    );
    return assertPasses(t, backend, which("firefox-esr", "firefox"), [
      "--headless",
      "--no-remote",
      "--profile",
      profile,
    ]);
  });
}

test("WebKit on wasm", { timeout }, (t) => {
  if (!which("WebKitWebDriver") || !which("xvfb-run")) installSystemPackages("webkit2gtk-driver", "xvfb", "xauth");
  const [browser] = output("dpkg", ["--search", "MiniBrowser"]).match(/\/\S+/);
  return assertPasses(t, "wasm", "xvfb-run", ["--auto-servernum", browser]);
});
