// The default runtimes, for calls that name none.

import { ensureArgument } from "../errors.js";
import type { ModelSource } from "../sources/source.js";
import type { RuntimeOptions } from "./connection.js";
import type { LoadOptions } from "./loading.js";
import type { Model } from "./model.js";
import { Runtime } from "./runtime.js";

/** For a load outside a runtime of yours: its own options, and those of the default runtime that it uses. */
export type StandaloneLoadOptions = LoadOptions & Omit<RuntimeOptions, "device">;

const runtimes = new Map<string, Runtime>();

/** Equal runtime options share one. @internal */
export function sharedRuntime(given: RuntimeOptions): Runtime {
  const { backend = "auto", powerPreference, threads, tier, limits, features, worker, assets, device } = given;
  ensureArgument(
    typeof worker !== "function" && !device,
    "A default runtime takes no worker or device of yours. Pass it to createRuntime, and load the model there.",
  );
  const options = { backend, powerPreference, threads, tier, limits, features, worker, assets };
  const key = JSON.stringify(options);
  const known = runtimes.get(key);
  const runtime = known && !known.isDisposed ? known : new Runtime(options);
  runtimes.set(key, runtime);
  return runtime;
}

/** Loads a model on a default runtime, which starts while the model downloads. */
export async function load(source: ModelSource, options: StandaloneLoadOptions = {}): Promise<Model> {
  return sharedRuntime(options).load(source, options);
}
