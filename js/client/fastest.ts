// Picks a back end by timing a model on both.

import { hasCode } from "../errors.js";
import type { ModelSource } from "../sources/source.js";
import type { Tensors } from "../tensor.js";
import type { Backend } from "../types.js";
import type { Model } from "./model.js";
import { load, type StandaloneLoadOptions } from "./shared.js";

export interface Race {
  /** Loaded on the faster back end. */
  model: Model;
  /** The median time of a run. Null where there is no WebGPU. */
  milliseconds: Record<Backend, number | null>;
}

const RACE_RUNS = 9;
const RACE_MILLISECONDS = 500;

async function medianTime(model: Model, inputs: Tensors, signal: AbortSignal | undefined): Promise<number> {
  await model.run(inputs, { signal });
  const times: number[] = [];
  for (const began = performance.now(); times.length < RACE_RUNS && performance.now() - began < RACE_MILLISECONDS; ) {
    const started = performance.now();
    await model.run(inputs, { signal });
    times.push(performance.now() - started);
  }
  return times.sort((a, b) => a - b)[times.length >> 1] as number;
}

/** Times a model on both back ends with typical inputs, and keeps it on the faster. */
export async function loadFastest(
  source: ModelSource,
  inputs: Tensors,
  options: Omit<StandaloneLoadOptions, "backend"> = {},
): Promise<Race> {
  const milliseconds: Race["milliseconds"] = { wasm: null, webgpu: null };
  const models: Model[] = [];
  let fastest: Model | undefined;
  try {
    for (const backend of ["wasm", "webgpu"] as const) {
      const model = await load(source, { ...options, backend });
      models.push(model);
      if (model.backend === backend) milliseconds[backend] = await medianTime(model, inputs, options.signal);
    }
    fastest = models[Number((milliseconds.webgpu ?? Infinity) < (milliseconds.wasm ?? 0))];
  } catch (error) {
    if (!hasCode(error, "webgpu-unavailable")) throw error;
    fastest = models[0];
  } finally {
    await Promise.all(models.map((model) => model === fastest || model.dispose()));
  }
  return { model: fastest as Model, milliseconds };
}
