// `weft optimize`: a simpler and smaller file, and how far its results stray.

import { basename, dirname, join } from "node:path";
import { parseArgs } from "node:util";
import { Optimiser } from "weft-optimize";
import { createRuntime, internal, type Model, type Runtime, type Tensor, WeftError } from "../index.js";
import { identity, publish, readWhole } from "./files.js";
import { INPUT_OPTION, readInputs, withSeeded } from "./inputs.js";
import { DIMENSION_OPTION, onlyModel, parseDimensions, printable, printTable, UsageError } from "./terminal.js";

/** The module has 4 GiB for a model and its rewritten form. */
const MOST_BYTES = 1.5 * 2 ** 30;

const progress = (stage: string) => console.error(`${stage}…`);
const megabytes = (bytes: number) => `${(bytes / 1e6).toPrecision(4)} MB`;

/** Gives the paths that it read, and their size. */
async function read(
  path: string,
  dimensions: Record<string, number>,
): Promise<{ optimiser: Optimiser; paths: string[]; size: number }> {
  const paths: string[] = [];
  let size = 0;
  const contents = async (path: string) => {
    const bytes = await readWhole(path);
    paths.push(path);
    size += bytes.length;
    if (size > MOST_BYTES)
      throw new WeftError("limit-exceeded", `weft optimize takes models of up to ${megabytes(MOST_BYTES)}.`);
    return bytes;
  };
  const file = await contents(path);
  const optimiser = WeftError.guard(() => new Optimiser(file));
  for (const location of optimiser.externalLocations()) {
    internal.checkLocation(location);
    const data = await contents(join(dirname(path), location));
    WeftError.guard(() => optimiser.provide(location, data));
  }
  for (const [name, size] of Object.entries(dimensions)) WeftError.guard(() => optimiser.fixDimension(name, size));
  return { optimiser, paths, size };
}

async function foldConstants(optimiser: Optimiser, runtime: Runtime): Promise<void> {
  const part = optimiser.constantPart();
  if (!part) return;
  const model = await runtime.load(part);
  const values = await model.run({}, { rawHalves: true });
  for (const { name } of model.outputs) {
    const { dtype, shape, data } = values[name] as Tensor;
    optimiser.fold(name, dtype, Uint32Array.from(shape), new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  }
  await model.dispose();
}

function differenceRow(name: string, before: Tensor, after: Tensor | undefined): string[] {
  if (String(before.shape) !== String(after?.shape))
    return [name, `the shape [${before.shape}] became [${after?.shape}]`];
  let [product, first, second, worst] = [0, 0, 0, 0];
  for (const [place, element] of before.data.entries()) {
    const [a, b] = [Number(element), Number(after?.data[place])];
    if (!Number.isFinite(a) && Object.is(a, b)) continue;
    product += a * b;
    first += a * a;
    second += b * b;
    worst = Math.max(worst, Math.abs(a - b));
  }
  return [
    name,
    `cosine similarity ${(worst === 0 ? 1 : product / Math.sqrt(first * second)).toFixed(6)}`,
    `largest difference ${worst.toPrecision(3)}`,
  ];
}

async function compare(
  original: Model,
  optimised: Model,
  words: string[] | undefined,
  dimensions: Record<string, number>,
): Promise<void> {
  const { inputs } = await readInputs(words, original);
  const run = async () => {
    const feeds = withSeeded(inputs, original, dimensions);
    return { feeds, before: await original.run(feeds) };
  };
  const outcome = await run().catch((error: Error) => {
    if (words) throw error;
    console.log(
      printable(`Not compared, since seeded inputs do not suit the model (${error.message}). Give some with --input.`),
    );
  });
  if (!outcome) return;
  const after = await optimised.run(outcome.feeds);
  console.log(`Against the original, on ${words ? "the given" : "seeded"} inputs:`);
  printTable(Object.entries(outcome.before).map(([name, before]) => differenceRow(name, before, after[name])));
}

export async function optimize(args: string[]): Promise<void> {
  const flags = {
    ...DIMENSION_OPTION,
    ...INPUT_OPTION,
    out: { type: "string", short: "o" },
    weights: { type: "string" },
    "external-data": { type: "boolean" },
  } as const;
  const { values, positionals } = parseArgs({ args, options: flags, allowPositionals: true });
  const path = onlyModel(positionals);
  const { out, weights } = values;
  const dimensions = parseDimensions(values.dimension);
  if (out === undefined) throw new UsageError("Name the new file with -o.");
  if (weights !== undefined && !["f16", "int8", "int4"].includes(weights))
    throw new UsageError(`--weights takes f16, int8 or int4, not "${weights}".`);

  progress("Reading");
  const runtime = await createRuntime();
  const original = await runtime.load(path, { dimensions });
  const { optimiser, paths, size } = await read(path, dimensions);
  const location = values["external-data"] || paths.length > 1 ? `${basename(out)}.data` : undefined;
  const [sources, targets] = await Promise.all(
    [paths, location ? [out, `${out}.data`] : [out]].map((all) => Promise.all(all.map(identity))),
  );
  if (targets?.some((target) => target && sources?.includes(target)))
    throw new UsageError("The new file would replace the old. Choose another name.");

  progress("Folding constants");
  await foldConstants(optimiser, runtime);
  optimiser.simplify();
  if (weights) {
    progress(`Storing weights as ${weights}`);
    WeftError.guard(() => optimiser.shrink(weights));
  }
  const [file, data] = [optimiser.write(location), optimiser.externalData()];

  progress("Comparing");
  const optimised = await runtime.load(file, { externalData: location ? { [location]: data } : {} });
  await compare(original, optimised, values.input, dimensions);
  await publish([...(location ? [[`${out}.data`, data] as [string, Uint8Array]] : []), [out, file]]);
  const total = file.length + data.length;
  console.log(
    printable(`${megabytes(size)} became ${megabytes(total)} (${((100 * total) / size).toFixed(1)} %), in ${out}`),
  );
}
