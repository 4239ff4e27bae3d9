// A model's inputs for the commands: from .npy files, or seeded.

import { type DType, type Model, type Tensor, tensor } from "../index.js";
import { identity, readWhole } from "./files.js";
import { decodeNpy } from "./npy.js";
import { UsageError } from "./terminal.js";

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
    inputs.set(name, decodeNpy(await readWhole(path), path));
    taken.add(await identity(path));
  }
  return { inputs, taken };
}

/** A symbolic size that nobody has fixed, but for the first axis's, which is 1. */
const USUAL_SIZE = 64;

/** Seeded token ids stay below this, which any vocabulary holds. */
const MOST_IDS = 100;

/** Floats are noise. The first input may be ids; any other integers are ones, which suits masks. */
export function withSeeded(
  given: Map<string, Tensor>,
  model: Model,
  dimensions: Record<string, number>,
): Record<string, Tensor> {
  const fixed = new Map<string | null, number>(Object.entries(dimensions));
  let state = 1;
  const random = () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
  const seeded = model.inputs.flatMap(({ name, dtype, shape, optional }, place) => {
    if (optional || given.has(name)) return [];
    if (!shape) throw new UsageError(`Input "${name}" declares no shape. Give it with --input.`);
    const sizes = shape.map((size, axis) =>
      typeof size === "number" ? size : (fixed.get(size) ?? (axis === 0 ? 1 : USUAL_SIZE)),
    );
    const element = () => {
      if (dtype.includes("float")) return 4 * random() - 2;
      return place === 0 && dtype !== "bool" ? Math.floor(MOST_IDS * random()) : 1;
    };
    const length = sizes.reduce((count, size) => count * size, 1);
    return [[name, tensor(Array.from({ length }, element), sizes, { dtype: dtype as DType })]];
  });
  return Object.fromEntries([...seeded, ...given]);
}
