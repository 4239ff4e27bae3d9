// `npm start`, and every page of the playground that it serves, with WebGPU and without.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, describe, test } from "node:test";
import { generated } from "../scripts/lib/python.mjs";
import { root } from "../scripts/lib/shell.mjs";
import { launch, SOFTWARE_GPU } from "./support/browser.mjs";
import { scratch } from "./support/files.mjs";
import { dense, onnx } from "./support/onnx.mjs";

const server = spawn(process.execPath, ["scripts/start.mjs"], {
  cwd: root,
  env: { ...process.env, PORT: "0" },
  stdio: ["ignore", "pipe", "ignore"],
});
after(() => server.kill());
let printed = "";
const address = await new Promise((resolve, reject) => {
  server.stdout.on("data", (text) => {
    printed += text;
    printed.replace(/http:\S+(?=\n)/, resolve);
  });
  server.on("exit", reject);
});

test("npm start prints a search", () => assert.match(printed, /bread\?", in \d+ ms on wasm:\n +0\.\d+ +Knead/));

/** A classifier whose logits are the mean of each colour. */
function colourModel(folder) {
  const nodes = [["GlobalAveragePool", ["x"], ["y"]]];
  mkdirSync(join(folder, "onnx"));
  writeFileSync(
    join(folder, "onnx/model.onnx"),
    onnx({ nodes, inputs: { x: ["float32", [1, 3, 8, 8]] }, outputs: { y: ["float32"] } }),
  );
  writeFileSync(join(folder, "preprocessor_config.json"), '{ "size": 8 }');
  writeFileSync(join(folder, "config.json"), '{ "id2label": ["<b>red</b>", "green", "blue"] }');
  return folder;
}

for (const hasGpu of [true, false]) {
  describe(hasGpu ? "with WebGPU" : "without WebGPU", () => {
    let [browser, page] = [];
    before(async () => {
      browser = await launch([
        ...(hasGpu ? SOFTWARE_GPU : []),
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
      ]);
      page = await browser.newPage();
      page.setDefaultTimeout(60_000);
      await page.goto(address);
    });
    after(() => browser.close());

    const shows = (text, selector = "main") => page.locator(selector).filter({ hasText: text }).first().waitFor();
    const press = (name) => page.getByRole("button", { name, exact: true }).press("Enter");
    async function visit(name) {
      await page.getByRole("link", { name }).press("Enter");
      await shows(hasGpu ? "emulated on the CPU" : /No GPU: .*no adapter/, `section:has(h1:text-is("${name}"))`);
    }

    test("this device", async () => {
      await visit("This device");
      await shows(hasGpu ? /Back end\s*wasm.*swiftshader.*max.Buffer.Size.*software/s : /Back end\s*wasm\s*GPU\s*none/);
    });

    test("the race agrees, and can be cancelled", async () => {
      await visit("CPU against GPU");
      await press("Race");
      await press("Cancel");
      await shows("Cancelled.");
      await page.getByLabel("Largest size").selectOption("64");
      await press("Race");
      await shows("All results agree");
      const names = await page.locator("section > div > .scroll td:first-child").allTextContents();
      assert.deepEqual([names[0], names[1], names.includes("Tiled WGSL")], ["JavaScript", "Weft, scalar", hasGpu]);
    });

    test("a race that ends behind another page is drawn on return", async () => {
      const status = await page.getByRole("status").elementHandle();
      await press("Race");
      await visit("This device");
      await page.waitForFunction((status) => status.textContent.startsWith("All results agree"), status);
      await visit("CPU against GPU");
      await page.waitForFunction(() => document.querySelector(".chart canvas")?.clientWidth > 300);
    });

    test("the editor runs each preset, and marks an error's line", async () => {
      await visit("Kernel editor");
      await press("Run");
      if (!hasGpu) return shows("webgpu-unavailable", "[role=alert]");
      const results = {
        "Double an array": "0 2 4 6 8 10 12 14",
        "Invocation IDs": "pixels: uint32 [128, 128]",
        "Tiled matmul": "49400 49590",
        Reduction: "499500",
        Particles: "pixels: uint32 [256, 256]",
      };
      for (const [preset, result] of Object.entries(results)) {
        await shows("Done.", "[role=status]");
        await page.getByLabel("Preset").selectOption(preset);
        await press("Run");
        await shows(result);
      }
      await shows("Done.", "[role=status]");
      await shows(/On the GPU.*median/s);
      await page.getByRole("textbox", { name: "WGSL" }).fill("\nfn broken( {}");
      await press("Run");
      await shows("line 2, column", "[role=alert]");
      await page.locator(".cm-lint-marker-error").waitFor();
    });

    test("a file is inspected, run, profiled and traced", async () => {
      await visit("Your model");
      const choose = (bytes) =>
        page
          .getByLabel("Drop an ONNX")
          .setInputFiles({ name: "a.onnx", mimeType: "application/octet-stream", buffer: Buffer.from(bytes) });
      await choose(dense(8, 5).slice(0, 90));
      await shows("truncated-model", "[role=alert]");
      await choose(onnx({ nodes: [["Frobnicate", [], ["y"]]], outputs: { y: ["float32"] } }));
      await shows("Unsupported operators: Frobnicate");
      await choose(dense(8, 5));
      await page.getByLabel("Shape of x").fill("6, 8");
      await page.getByLabel("Back end").selectOption(hasGpu ? "webgpu" : "wasm");
      await press("Run and profile");
      await shows(hasGpu ? /on webgpu.*\[6, 5\].*MatMul "layer".*@compute/s : /on wasm.*\[6, 5\].*MatMul "layer"/s);
      const [download] = await Promise.all([page.waitForEvent("download"), press("Download the trace for Perfetto")]);
      assert.equal((await json(await download.createReadStream())).traceEvents.length, 1);
    });

    test("search", async () => {
      await visit("Search");
      await page.getByLabel("Query").fill("a young dog playing");
      await press("Search");
      await shows("Our puppy", "tbody tr:first-child");
    });

    test("chat, from a folder", async () => {
      await visit("Chat");
      await page.getByLabel("Or a folder").setInputFiles(join(generated("decoders"), "grouped"));
      await press("Send");
      await shows(/tokens a second, and wrote \d/);
      assert.notEqual(await page.locator(".message:not(.user)").textContent(), "");
    });

    test("classifying a photo and the camera", async (t) => {
      await visit("Classify");
      await page.getByLabel("Or a folder").setInputFiles(colourModel(scratch(t)));
      const red = await page.evaluate(() => {
        const canvas = document.createElement("canvas");
        Object.assign(canvas.getContext("2d"), { fillStyle: "red" }).fillRect(0, 0, 300, 150);
        return canvas.toDataURL().split(",")[1];
      });
      await page
        .getByLabel("Photo")
        .setInputFiles({ name: "red.png", mimeType: "image/png", buffer: Buffer.from(red, "base64") });
      await press("Classify");
      await shows("<b>red</b>", "tbody tr:first-child");
      // Chromium's stand-in for a camera is green.
      await press("Use the camera");
      await shows("green", "tbody tr:first-child");
      await press("Cancel");
      await shows("Cancelled.");

      await press("Use the camera");
      const stream = await page.waitForFunction(() => {
        const stream = document.querySelector("video").srcObject;
        return stream.active && stream;
      });
      await visit("Search");
      await page.waitForFunction((stream) => !stream.active, stream);
    });
  });
}
