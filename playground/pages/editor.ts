// Edit and run WGSL.

import { lintGutter, setDiagnostics } from "@codemirror/lint";
import { wgsl } from "@iizukak/codemirror-lang-wgsl";
import { basicSetup, EditorView } from "codemirror";
import { type Distribution, type Kernel, type KernelArgument, type Tensor, tensor, WeftError } from "weft-runtime";
import { gpuNotice, gpuRuntime } from "../gpu.js";
import double from "../presets/double.wgsl";
import ids from "../presets/ids.wgsl";
import particles from "../presets/particles.wgsl";
import reduction from "../presets/reduction.wgsl";
import tiled from "../presets/tiled.wgsl";
import { element, field, figure, heading, type Job, lead, row, select, task } from "../ui.js";

interface Call {
  invocations: number[];
  entry?: string;
  repeat?: number;
  args: Record<string, KernelArgument | { count: number }>;
}

const PRESETS: Record<string, [string, Call]> = {
  "Double an array": [double, { invocations: [8], args: { data: { count: 8 } } }],
  "Invocation IDs": [ids, { invocations: [128, 128], args: { pixels: { shape: [128, 128] } } }],
  "Tiled matmul": [
    tiled,
    { invocations: [20, 20], args: { size: 20, a: { count: 400 }, b: { count: 400 }, c: { shape: [20, 20] } } },
  ],
  Reduction: [reduction, { invocations: [1000], args: { terms: { count: 1000 }, total: 0 } }],
  Particles: [
    particles,
    {
      invocations: [128],
      repeat: 150,
      args: { world: { pull: 0.6, tick: 0.006 }, particles: { shape: [128, 4] }, pixels: { shape: [256, 256] } },
    },
  ],
};

const HELP =
  'Arguments go by their WGSL names. {"count":\u00a0n} is the numbers from 0, and {"shape":\u00a0[…]} is zeros. An output of u32 with two axes shows as a picture.';
const MOST_SHOWN = 200;
const BINS = 30;

function argumentsFor(kernel: Kernel, { args }: Call): Record<string, KernelArgument> {
  const bindings = kernel.entries.flatMap((entry) => entry.bindings);
  const argument = ([name, given]: [string, Call["args"][string]]) => {
    const { count } = Object(given) as { count?: number };
    if (count === undefined || Object.keys(given).length > 1) return [name, given];
    return [
      name,
      tensor([...Array(count).keys()], [count], { dtype: bindings.find((binding) => binding.name === name)?.dtype }),
    ];
  };
  return Object.fromEntries(Object.entries(args).map(argument));
}

function shown([name, { data, shape, dtype }]: [string, Tensor]): Node {
  const title = heading(`${name}: ${dtype} [${shape.join(", ")}]`);
  const [height = 0, width = 0] = shape;
  if (dtype !== "uint32" || shape.length !== 2) {
    const numbers = Array.from(data.slice(0, MOST_SHOWN) as Float32Array, (value) => Number(value.toPrecision(7)));
    return element(
      "div",
      {},
      title,
      element("pre", { className: "numbers", tabIndex: 0 }, numbers.join(" ") + (data.length > MOST_SHOWN ? " …" : "")),
    );
  }
  const canvas = element("canvas", { width, height, className: "picture", role: "img", ariaLabel: name });
  canvas.getContext("2d")?.putImageData(new ImageData(new Uint8ClampedArray(data.buffer as ArrayBuffer), width), 0, 0);
  return element("div", {}, title, canvas);
}

function histogram(title: string, { samples, minimum, median, p95 }: Distribution): Node {
  const span = Math.max(...samples) - minimum || 1;
  const counts = Array.from(
    { length: BINS },
    (_, bin) =>
      samples.filter((sample) => Math.min(BINS - 1, Math.floor(((sample - minimum) / span) * BINS)) === bin).length,
  );
  const bars = counts.map((count) => {
    const bar = element("div");
    bar.style.height = `${(100 * count) / Math.max(...counts)}%`;
    return bar;
  });
  const caption = `Minimum ${figure(minimum)} ms, median ${figure(median)}, p95 ${figure(p95)}, over ${samples.length} dispatches.`;
  return element("div", {}, heading(title), element("div", { className: "bars" }, ...bars), element("p", {}, caption));
}

export async function page(): Promise<Node[]> {
  const box = element("div", { className: "editor" });
  const settings = element("textarea", { rows: 2, spellcheck: false });
  const output = element("div", { className: "columns" });
  const editor = new EditorView({
    parent: box,
    extensions: [basicSetup, wgsl(), lintGutter(), EditorView.contentAttributes.of({ "aria-label": "WGSL" })],
  });
  const preset = select(Object.keys(PRESETS));
  const choose = () => {
    const [insert, call] = PRESETS[preset.value] ?? [];
    editor.dispatch({ changes: { from: 0, to: editor.state.doc.length, insert } });
    settings.value = JSON.stringify(call).replace(/[:,]/g, "$& ");
  };
  preset.onchange = choose;
  choose();

  function mark(error: unknown): never {
    if (error instanceof WeftError && error.line) {
      const { from, to } = editor.state.doc.line(Math.min(error.line, editor.state.doc.lines));
      const diagnostic = {
        from: Math.min(to, from + (error.column ?? 1) - 1),
        to,
        severity: "error",
        message: error.message,
      } as const;
      editor.dispatch(setDiagnostics(editor.state, [diagnostic]));
    }
    throw error;
  }

  async function run({ signal }: Job): Promise<string> {
    const runtime = await gpuRuntime();
    const call: Call = JSON.parse(settings.value);
    if (typeof runtime === "string") throw new WeftError("webgpu-unavailable", runtime);
    editor.dispatch(setDiagnostics(editor.state, []));
    const kernel = await runtime.kernel(editor.state.doc.toString(), { signal }).catch(mark);
    try {
      const [args, batch] = [argumentsFor(kernel, call), runtime.batch()];
      let written = batch.run(kernel, args, call);
      for (let round = 1; round < (call.repeat ?? 1); round++)
        written = batch.run(kernel, { ...args, ...written }, call);
      output.replaceChildren(...Object.entries(await batch.submit(written, { signal })).map(shown));
      const { wall, gpu, gpuUnavailable } = await kernel.profile(args, { ...call, signal });
      output.append(
        element("div", {}, histogram("From call to result", wall), gpu ? histogram("On the GPU", gpu) : ""),
      );
      return gpu ? "Done." : `Done. There is no GPU time, since ${gpuUnavailable}.`;
    } finally {
      await kernel.dispose();
    }
  }
  const notice = await gpuNotice("Kernels need one, but the race, your own model and the demos all run on the CPU.");
  return [
    lead(HELP),
    ...notice,
    row(field("Preset", preset)),
    box,
    task("Run", [field("Call", settings)], run),
    output,
  ];
}
