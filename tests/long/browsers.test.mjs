// All of conformance and `checkDevice` in Firefox and WebKit, as Debian builds them. Playwright drives neither, so the
// page reports to the server.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { installSystemPackages } from "../../scripts/lib/chromium.mjs";
import { generated } from "../../scripts/lib/python.mjs";
import { output, which } from "../../scripts/lib/shell.mjs";
import { scratch } from "../support/files.mjs";
import { forcedCases, GPU_SCHEDULES } from "../support/schedules.mjs";
import { send, startServer } from "../support/server.mjs";
import {
  addressOf,
  assertResultsConform,
  CASES,
  casesIn,
  chosenCases,
  conformanceCases,
  settingsOf,
} from "../support/suite.mjs";

const cases = chosenCases([
  ...conformanceCases(),
  ...casesIn(generated("graphs", { args: ["200"] })).filter((_, place) => place % 10 === 0),
  ...casesIn(generated("fused")),
  // Firefox's software GPU has shader-f16, which Chromium's lacks.
  ...casesIn(generated("edges")),
  ...forcedCases(GPU_SCHEDULES).filter(({ folder }) => /-(halves|narrow|rms)/.test(basename(folder))),
]);

async function check(backend, calls) {
  const [weft, support] = await Promise.all([import("/dist/index.mjs"), import("/support/page.mjs")]);
  const runtime = await weft.createRuntime({ backend, threads: 2 });
  const outcomes = [];
  for (const [address, settings] of calls)
    outcomes.push(await support.runCase(runtime, support.reader(address), settings));
  const { checkDevice } = await import("/dist/check.mjs");
  return { outcomes, device: await checkDevice({ backend, threads: 2 }) };
}

async function assertPasses(context, backend, program, args, env) {
  const calls = cases.map((entry) => [addressOf(entry.folder), settingsOf(entry)]);
  const call = `(${check})(...${JSON.stringify([backend, calls])})`;
  const page = `<script type="module">fetch("/report", { method: "POST", body: JSON.stringify(await ${call}.catch((error) => ({ error: String(error) }))) });</script>`;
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

  const { error, outcomes, device } = await reported;
  assert.ifError(error);
  context.diagnostic(`${cases.length} cases\n${device.text}`);
  const results = cases.map((entry, place) => ({ ...entry, name: basename(entry.folder), ...outcomes[place] }));
  assertResultsConform(context, results, { backend });
  assert.ok(device.passed, device.text);
}

const timeout = 3 * 3_600_000;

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
