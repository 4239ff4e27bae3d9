// Builds, then runs the Rust tests and the tests of the package. With --long, runs the long tests in their place.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { findChromium } from "./lib/chromium.mjs";
import { root, run } from "./lib/shell.mjs";

const isLong = process.argv.includes("--long");
const folder = join(root, isLong ? "tests/long" : "tests");
const files = readdirSync(folder).filter((name) => name.endsWith(".test.mjs"));

run(process.execPath, ["scripts/build.mjs"]);
if (!isLong) run("cargo", ["test", "--quiet", ...["ir", "runtime"].flatMap((name) => ["--package", `weft-${name}`])]);
const env = { CHROMIUM: await findChromium() };
// One file at a time: they share generated data, and a software GPU takes every core.
const flags = ["--test", "--test-concurrency=1", "--test-reporter=spec"];
run(process.execPath, [...flags, ...files.map((name) => join(folder, name))], { env });
