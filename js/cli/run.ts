// `weft run`: a model, from .npy files to .npy files.

import { mkdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { load, type Model, type Tensor, WeftError } from "../index.js";
import { decodeNpy, encodeNpy, halfValue } from "./npy.js";
import { DIMENSION_OPTION, onlyModel, parseDimensions, printTable, UsageError } from "./terminal.js";

/** An input's name may itself hold "=", so the model's own names are tried first. */
function splitInput(word: string, model: Model): [name: string, path: string] {
  const required = model.inputs.filter(({ optional }) => !optional);
  const name = model.inputs.find((input) => word.startsWith(`${input.name}=`))?.name ?? /^(.*?)=/.exec(word)?.[1];
  if (name !== undefined) return [name, word.slice(name.length + 1)];
  if (required.length === 1 && required[0]) return [required[0].name, word];
  throw new UsageError(
    `--input takes NAME=FILE.npy, not "${word}". The inputs are ${required.map((input) => input.name).join(", ")}.`,
  );
}

async function readInput(path: string): Promise<Tensor> {
  const bytes = await readFile(path).catch((error: Error) => {
    throw new WeftError("file-unreadable", `Could not read ${path}: ${error.message}`);
  });
  return decodeNpy(bytes, path);
}

async function identity(path: string): Promise<string | undefined> {
  const status = await stat(path).catch(() => undefined);
  return status && `${status.dev}:${status.ino}`;
}

export const INPUT_OPTION = { input: { type: "string", short: "i", multiple: true } } as const;

/** `taken` identifies the files. */
export async function readInputs(
  words: string[] | undefined,
  model: Model,
): Promise<{ inputs: Map<string, Tensor>; taken: Set<string | undefined> }> {
  const [inputs, taken] = [new Map<string, Tensor>(), new Set<string | undefined>()];
  for (const word of words ?? []) {
    const [name, path] = splitInput(word, model);
    if (inputs.has(name)) throw new UsageError(`Input "${name}" is given twice.`);
    inputs.set(name, await readInput(path));
    taken.add(await identity(path));
  }
  return { inputs, taken };
}

/** A path inside `folder` whatever the output is called, which overwrites neither an input nor another output. */
async function outputPath(folder: string, name: string, taken: Set<string | undefined>): Promise<string> {
  const stem = name.replace(/[^\p{L}\p{N}_.-]|^[.-]/gu, "_").slice(0, 60) || "output";
  for (let copy = 1; ; copy++) {
    const path = join(folder, `${stem}${copy > 1 ? `-${copy}` : ""}.npy`);
    const existing = await identity(path);
    if (existing === undefined || !taken.has(existing)) return path;
  }
}

function summarise({ data }: Tensor): string {
  let [least, greatest, sum, missing] = [Infinity, -Infinity, 0, 0];
  for (const element of data) {
    if (Number.isNaN(element)) {
      missing++;
      continue;
    }
    least = Math.min(least, Number(element));
    greatest = Math.max(greatest, Number(element));
    sum += Number(element);
  }
  const short = (value: number) => (Number.isInteger(value) ? value : Number(value.toPrecision(6)));
  const count = data.length - missing;
  const parts = count > 0 ? [`min ${short(least)}`, `max ${short(greatest)}`, `mean ${short(sum / count)}`] : [];
  return [...parts, ...(missing > 0 ? [`${missing} NaN`] : [])].join(", ") || "empty";
}

/** Gives a tensor of 16-bit floats their values in place of their bits. */
function widen(output: Tensor): Tensor {
  const { dtype, data } = output;
  if (dtype !== "float16" && dtype !== "bfloat16") return output;
  return {
    ...output,
    dtype: "float32",
    data: Float32Array.from(data as Uint16Array, (bits) => halfValue(dtype, bits)),
  };
}

export async function run(args: string[]): Promise<void> {
  const flags = {
    ...DIMENSION_OPTION,
    ...INPUT_OPTION,
    out: { type: "string", short: "o", default: "." },
  } as const;
  const { values, positionals } = parseArgs({ args, options: flags, allowPositionals: true });
  const started = performance.now();
  const model = await load(onlyModel(positionals), { worker: false, dimensions: parseDimensions(values.dimension) });
  const loadTime = performance.now() - started;

  const { inputs, taken } = await readInputs(values.input, model);
  const before = performance.now();
  const outputs = await model.run(Object.fromEntries(inputs), { rawHalves: true });
  const runTime = performance.now() - before;

  await mkdir(values.out, { recursive: true });
  const rows = [];
  for (const [name, output] of Object.entries(outputs)) {
    const path = await outputPath(values.out, name, taken);
    const widened = widen(output);
    // NumPy has no bfloat16, and float32 holds its values exactly.
    await writeFile(path, encodeNpy(output.dtype === "bfloat16" ? widened : output));
    taken.add(await identity(path));
    rows.push([name, output.dtype, `[${output.shape.join(", ")}]`, summarise(widened), path]);
  }
  console.log(`Loaded in ${loadTime.toFixed(0)} ms; the first run took ${runTime.toFixed(1)} ms on ${model.backend}.`);
  printTable(rows);
}
