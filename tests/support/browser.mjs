// Opens pages in real Chromium. WebGPU runs on SwiftShader, unless CHROMIUM_FLAGS says otherwise.

import { chromium } from "playwright-core";
import { findChromium } from "../../scripts/lib/chromium.mjs";
import { startServer } from "./server.mjs";

/** Without the last three, WebGPU cannot share pictures with canvases and video. */
export const SOFTWARE_GPU = [
  "--enable-unsafe-webgpu",
  "--use-webgpu-adapter=swiftshader",
  "--use-angle=swiftshader",
  "--use-vulkan=swiftshader",
  "--enable-features=Vulkan",
];

export async function launch(args = process.env.CHROMIUM_FLAGS?.split(" ") ?? SOFTWARE_GPU) {
  return chromium.launch({ executablePath: await findChromium(), args });
}

/** A page that has Weft as `weft`, and the test helpers as `support`. */
export async function openPage(browser, origin, prefix = "") {
  const page = await browser.newPage();
  page.on("pageerror", (error) => console.error("in the page:", error));
  await page.goto(`${origin}/blank`);
  await page.evaluate(async (prefix) => {
    globalThis.weft = await import(`${prefix}/dist/index.mjs`);
    globalThis.support = await import("/support/page.mjs");
  }, prefix);
  return page;
}

/** A server, a browser and a page, all of which `close` ends. */
export async function startPage({ args, ...serverOptions } = {}) {
  const [server, browser] = await Promise.all([startServer(serverOptions), launch(args)]);
  const close = async () => {
    await browser.close();
    server.close();
  };
  return { page: await openPage(browser, server.origin, serverOptions.prefix), browser, origin: server.origin, close };
}
