// Tools that try a model on both back ends.

import { hasCode } from "../errors.js";
import type { ModelSource } from "../sources/source.js";
import type { Tensor } from "../tensor.js";
import type { Backend, ModelNode, RuntimeInfo } from "../types.js";
import type { LoadOptions } from "./loading.js";
import type { Model } from "./model.js";
import { createRuntime, load, type Runtime, type SharedOptions } from "./runtime.js";

type Tensors = Readonly<Record<string, Tensor>>;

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
  options: Omit<SharedOptions, "backend"> = {},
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

export interface Disagreement {
  /** The node whose output differs. */
  node: ModelNode | null;
  tensor: string;
  /** The norm of the difference, over that of the CPU's result. */
  error: number;
  adapter: RuntimeInfo["adapter"];
}

/** Nodes whose outputs are looked at in one load. All at once could take gigabytes. */
const NODES_AT_ONCE = 64;

function relativeError(expected: Tensor, actual: Tensor): number {
  if (String(expected.shape) !== String(actual.shape)) return Infinity;
  let [error, size] = [0, 0];
  for (const [place, element] of expected.data.entries()) {
    const [due, got] = [Number(element), Number(actual.data[place])];
    if (Number.isFinite(due)) size += due ** 2;
    if (!Object.is(due, got)) error += (due - got) ** 2;
  }
  return Number.isNaN(error) ? Infinity : Math.sqrt(error / (size || 1));
}

/** Runs a model on both back ends. Gives null if its outputs agree, and otherwise the first node that differs. */
export async function compareBackends(
  source: ModelSource,
  inputs: Tensors,
  { tolerance = 1e-3, ...options }: Omit<SharedOptions, "backend"> & { tolerance?: number } = {},
): Promise<Disagreement | null> {
  const runtimes: Runtime[] = [];
  async function firstDifference(outputs: LoadOptions["outputs"]) {
    const results: Tensors[] = [];
    for (const runtime of runtimes) {
      const model = await runtime.load(source, { ...options, outputs });
      results.push(await model.run(inputs, { signal: options.signal }).finally(() => model.dispose()));
    }
    const [gpu = {}, cpu = {}] = results;
    const errors = (outputs ?? Object.keys(cpu)).map((tensor) => ({
      tensor,
      error: relativeError(cpu[tensor] as Tensor, gpu[tensor] as Tensor),
    }));
    return errors.find(({ error }) => error > tolerance);
  }
  try {
    for (const backend of ["webgpu", "wasm"] as const) runtimes.push(await createRuntime({ ...options, backend }));
    const [gpu] = runtimes as [Runtime];
    const overall = await firstDifference(options.outputs);
    if (!overall) return null;
    const nodes = (await gpu.inspect(source, options)).nodes.filter(
      ({ operator }) => !/Sequence|Optional|^Constant$/.test(operator),
    );
    let first: typeof overall | undefined;
    for (let start = 0; !first && start < nodes.length; start += NODES_AT_ONCE)
      first = await firstDifference(nodes.slice(start, start + NODES_AT_ONCE).flatMap(({ outputs }) => outputs));
    // Looking at a node undoes its fusion, which may be where the fault lies.
    const found = first ?? overall;
    return {
      ...found,
      node: nodes.find(({ outputs }) => outputs.includes(found.tensor)) ?? null,
      adapter: gpu.info.adapter,
    };
  } finally {
    await Promise.all(runtimes.map((runtime) => runtime.dispose()));
  }
}
