// Finds Chromium, or installs it.

import { existsSync } from "node:fs";
import { runPackage } from "./packages.mjs";
import { attempt, fail, which } from "./shell.mjs";

const onPath = () => which("chromium", "chromium-browser", "google-chrome", "google-chrome-stable");

/** The CHROMIUM variable comes first, then PATH, then the system's package manager, then Playwright's own build. */
export async function findChromium() {
  const found = process.env.CHROMIUM ?? onPath();
  if (found) return found;
  const { chromium } = await import("playwright-core");
  if (existsSync(chromium.executablePath())) return chromium.executablePath();
  console.error("Chromium is missing; installing it");
  if (installSystemPackages("chromium")) return onPath() ?? fail("Set CHROMIUM to the browser's path.");
  runPackage("playwright-core", "playwright-core", ["install", "--with-deps", "--no-shell", "chromium"]);
  return chromium.executablePath();
}

/** Only as root on Debian and its kin, as in a container. @param {string[]} names */
export function installSystemPackages(...names) {
  if (process.getuid?.() !== 0 || !which("apt-get")) return false;
  const options = { env: { DEBIAN_FRONTEND: "noninteractive" }, stdio: /** @type {const} */ ("ignore") };
  return (
    attempt("apt-get", ["update", "-qq"], options) &&
    attempt("apt-get", ["install", "-y", "-qq", "--no-install-recommends", ...names], options)
  );
}
