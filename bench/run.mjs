// `npm run bench`: builds Weft, the cases and the peers, and measures them side by side in Chromium.

import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { findChromium } from "../scripts/lib/chromium.mjs";
import { ensurePackages } from "../scripts/lib/packages.mjs";
import { generated, modelCase, python } from "../scripts/lib/python.mjs";
import { attempt, cache, fail, root, run } from "../scripts/lib/shell.mjs";
import { voices } from "../tests/support/voices.mjs";
import { convertForLiteRt, installPeers } from "./peers/install.mjs";

const USAGE = `Usage: npm run bench -- [--backend wasm|webgpu] [--threads 1,2] [--case NAME ...] [PART ...]
The parts are models, published, quantised, seeded, decode, chat, visits and features; all by default.
Results are also written to .cache/bench.`;

const MODELS = ["minilm", "minilm-batch", "minilm-q8", "resnet50", "mobilenetv2", "vit", "whisper-encoder", "piper"];

/** Models that their makers ship. */
const PUBLISHED = [
  "yolo11n",
  "ocr-detect",
  "ocr-classify",
  "magika",
  "basic-pitch",
  "smart-turn",
  "nakdimon",
  "silero",
  "wake-word",
];

/** Float32 cases, each beside its 8-bit twins. */
const QUANTISED = [
  "minilm",
  "minilm-q8",
  "resnet50",
  "resnet50-q8",
  "resnet50-qdq",
  "whisper-encoder",
  "whisper-encoder-q8",
];

/** Their time goes to large outputs, or to long sequences. */
const SEEDED = ["upscaler", "segmenter", "lstm-128", "lstm-256"];

/** The cases of bench/features/halves.mjs. */
const HALVED = ["minilm", "minilm-batch", "resnet50", "mobilenetv2", "vit", "whisper-encoder", "matmul-4096"];

/** The project in which the long tests install transformers.js. */
const TRANSFORMERS = join(root, "tests/long/transformers");

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    backend: { type: "string", default: "wasm" },
    threads: { type: "string" },
    case: { type: "string", multiple: true },
  },
});
const { backend } = values;
const isGpu = backend === "webgpu";
const out = join(cache, "bench");

/** @param {string} script @param {string} threads @param {string[]} args */
function measure(script, threads, args, report = script) {
  console.log(`\n${report}, on ${isGpu ? backend : `${backend} with ${threads} thread(s)`}`);
  const settings = [
    "--backend",
    backend,
    "--threads",
    threads,
    "--json",
    join(out, `${report}-${backend}-${threads}.json`),
  ];
  if (!attempt(python(), [join(root, "bench/harness", `${script}.py`), ...settings, ...args])) process.exitCode = 1;
}

/** @param {Record<string, string>} peers */
const engines = (peers) =>
  Object.entries({ weft: join(root, "dist/ort.mjs"), ...peers }).flatMap((entry) => ["--engine", entry.join("=")]);

/** The folder of any case. @param {string} name @returns {string} */
function caseNamed(name) {
  const folder = `model-${name}`;
  if (PUBLISHED.includes(name)) return join(generated("shipped", { args: [name], folder, extra: "bench" }), name);
  if (SEEDED.includes(name)) return join(generated("seeded", { args: [name], folder }), name);

  const [, original, kind] = /^(.+)-(q8|qdq|f16)$/.exec(name) ?? [];
  if (!original || !kind || MODELS.includes(name)) return modelCase(name);
  if (kind === "f16") return join(generated("halve", { args: [modelCase(original)], folder }), name);
  return join(generated("eight_bit", { args: [kind, modelCase(original)], folder }), name);
}

/** Times some cases beside ORT alone. @param {string} report @param {string[]} names */
function besideOrt(report, names) {
  const chosen = names.filter((name) => values.case?.includes(name) ?? true);
  return (/** @type {string} */ threads, /** @type {{ ort: string }} */ { ort }) => {
    if (chosen.length > 0)
      measure("compare", threads, [...engines({ ort }), "--rounds", "3", ...chosen.map(caseNamed)], report);
  };
}

/** A seeded decoder, as ONNX and as GGUF. @param {string} size */
const twins = (size) => generated("twins", { args: [size], folder: `twins-${size}`, extra: "bench" });

/** A copy of a case's model with smaller weights. @param {string} name @param {string} format */
function shrunk(name, format) {
  const file = join(modelCase(name), `model-${format}.onnx`);
  if (!existsSync(file))
    run(process.execPath, [
      "dist/cli.mjs",
      "optimize",
      join(modelCase(name), "model.onnx"),
      "-o",
      file,
      "--weights",
      format,
    ]);
}

/** @type {Record<string, (threads: string, peers: Awaited<ReturnType<typeof installPeers>>) => void>} */
const PARTS = {
  models(threads, { ort, captured, litert, jax }) {
    const cases = (values.case ?? [...MODELS, "matmul-1024", ...(isGpu ? ["matmul-4096"] : [])]).map(caseNamed);
    convertForLiteRt(cases);
    measure("compare", threads, [
      ...engines({ ort, litert, ...(isGpu && { captured, jax }) }),
      "--rounds",
      "3",
      ...cases,
    ]);
  },
  published: besideOrt("published", PUBLISHED),
  quantised: besideOrt("quantised", QUANTISED),
  seeded: besideOrt("seeded", SEEDED),
  chat(threads, { ort, wllama }) {
    const weft = join(root, "dist/generate.mjs");
    const subjects = isGpu ? [`weft:model_q4f16.onnx=${weft}`, `wllama=${wllama}`] : [`weft=${weft}`, `ort=${ort}`];
    for (const size of isGpu ? ["135m", "0.5b", "1b", "7b-quarter"] : ["135m"])
      measure("chat", threads, [...subjects.flatMap((subject) => ["--engine", subject]), twins(size)]);
  },
  decode: (threads, { ort }) =>
    measure("decode", threads, [...engines({ ort }), "--rounds", "1", generated("llm", { extra: "export" })]),
  visits: () => run(process.execPath, ["bench/second-visit.mjs", "--faults"]),
  features(threads, { ort, opencv }) {
    ensurePackages(TRANSFORMERS);
    for (const name of ["minilm", "resnet50"]) for (const format of ["f16", "int8", "int4"]) shrunk(name, format);
    const cases = isGpu ? HALVED.flatMap((name) => [name, `${name}-f16`]) : ["minilm", "resnet50", "vit"];
    const mounts = [
      ...cases.map((name) => `${name}=${caseNamed(name)}`),
      `llm=${generated("llm", { extra: "export" })}`,
      ...["yolo11n", "ocr-detect", "ocr-classify", "wake-word"].map((name) => `${name}=${caseNamed(name)}`),
      `ort=${join(ort, "..")}`,
      `opencv=${opencv}`,
      ...(isGpu ? [`twins=${twins("7b-quarter")}`] : []),
      `voices=${voices({ float32: true })}`,
      `texts=${generated("text_models", { extra: "optimum" })}`,
      `modules=${join(TRANSFORMERS, "node_modules")}`,
    ];
    measure(
      "features",
      threads,
      mounts.flatMap((mount) => ["--mount", mount]),
    );
  },
};

if (!["wasm", "webgpu"].includes(backend) || positionals.some((part) => !Object.hasOwn(PARTS, part))) fail(USAGE);
run(process.execPath, ["scripts/build.mjs"]);
mkdirSync(out, { recursive: true });
Object.assign(process.env, { CHROMIUM: await findChromium(), ...(isGpu && { HARDWARE_GPU: "1" }) });
const peers = await installPeers(join(out, "peers"), isGpu);
for (const part of positionals.length > 0 ? positionals : Object.keys(PARTS))
  for (const threads of (values.threads ?? (isGpu || ["features", "visits"].includes(part) ? "1" : "1,2")).split(","))
    PARTS[part]?.(threads, peers);
run(process.execPath, ["bench/report.mjs", out]);
