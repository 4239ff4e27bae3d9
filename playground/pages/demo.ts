// What the pages around the three demos share. The demos' own code is in ../demos.

import type { Progress, StandaloneLoadOptions } from "weft-runtime";
import { gpuNotice } from "../gpu.js";
import { code, element, field, figure, folded, type Job, lead, row } from "../ui.js";

export type Source = string | File[];

/** The controls that choose a model, and a function that gives it, loaded once for each choice. */
export function modelChooser<Loaded extends { dispose(): Promise<void> }>(
  usual: string,
  load: (source: Source, options: StandaloneLoadOptions) => Promise<Loaded>,
): [Node, (job: Job) => Promise<Loaded>] {
  const name = element("input", { type: "text", value: usual });
  const folder = element("input", { type: "file", webkitdirectory: true });
  let loading: Promise<Loaded> | undefined;
  let isStale = true;
  name.oninput = () => {
    folder.value = "";
    isStale = true;
  };
  folder.onchange = () => {
    isStale = true;
  };
  async function replace(old: typeof loading, { signal, report }: Job): Promise<Loaded> {
    const source = folder.files?.length ? [...folder.files] : name.value;
    await (await old?.catch(() => undefined))?.dispose();
    const onProgress = ({ file, loaded, total }: Progress) =>
      report(`Loading ${file.split("/").at(-1)}: ${figure(loaded / 1e6)} MB`, total && loaded / total);
    return load(source, { signal, onProgress, cache: true }).catch((error: unknown) => {
      isStale = true;
      throw error;
    });
  }
  async function get(job: Job): Promise<Loaded> {
    if (isStale || !loading) loading = replace(loading, job);
    // Before the wait, so that a choice made during it counts.
    isStale = false;
    const loaded = await loading;
    job.report("Running…");
    return loaded;
  }
  return [row(field("Model: a Hugging Face name, or a URL", name), field("Or a folder", folder)), get];
}

export async function framed(name: keyof typeof DEMO_SOURCES, introduction: string, ...parts: Node[]): Promise<Node[]> {
  return [
    lead(introduction),
    ...(await gpuNotice("It runs on the CPU.")),
    ...parts,
    folded("The code", code(DEMO_SOURCES[name])),
  ];
}
