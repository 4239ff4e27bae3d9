// Inspect, run and profile a visitor's own file.

import {
  chromeTrace,
  createRuntime,
  type DType,
  type Inspection,
  type Port,
  type Profile,
  type Tensor,
  tensor,
} from "weft-runtime";
import { gpuNotice, gpuRuntime } from "../gpu.js";
import {
  code,
  element,
  failureText,
  field,
  figure,
  folded,
  heading,
  type Job,
  lead,
  note,
  select,
  table,
  task,
} from "../ui.js";

const USUAL_SIZE = 64;

const portRow = ({ name, dtype, shape }: Port) => [
  name,
  dtype,
  shape ? `[${shape.map((size) => size ?? "?").join(", ")}]` : "any",
];

/** Noise for floats, and ones for ids and masks. */
function madeUp({ dtype }: Port, text: string): Tensor {
  const shape = (text.match(/\d+/g) ?? []).map(Number);
  const length = shape.reduce((count, size) => count * size, 1);
  return tensor(
    Array.from({ length }, () => (dtype.includes("float") ? Math.random() : 1)),
    shape,
    { dtype: dtype as DType },
  );
}

function overview({ inputs, outputs, operators, unsupported }: Inspection): Node[] {
  const ports = (title: string, all: Port[]) =>
    element("div", {}, heading(title), table(["Name", "Type", "Shape"], all.map(portRow)));
  return [
    element("div", { className: "columns" }, ports("Inputs", inputs), ports("Outputs", outputs)),
    note(
      unsupported.length > 0
        ? `Unsupported operators: ${unsupported.join(", ")}.`
        : "Weft has every operator in this model.",
    ),
    folded(
      "Operators",
      table(
        ["Operator", "Nodes"],
        Object.entries(operators).map(([name, count]) => [name, String(count)]),
      ),
    ),
  ];
}

/** A fused step can have dozens of nodes with long names. */
function nodeList([first = "", ...others]: string[]): Node | string {
  return others.length > 0 ? folded(`${first} and ${others.length} more`, others.join("\n")) : first;
}

function timings(report: Profile): Node[] {
  const stretches = report.steps.map(({ milliseconds, nodes }) => {
    const stretch = element("div", { title: `${figure(milliseconds)} ms: ${nodes.join(", ")}` });
    Object.assign(stretch.style, { flexGrow: milliseconds * 1e6 + 1, height: "100%" });
    return stretch;
  });
  const steps = report.steps.toSorted((a, b) => b.milliseconds - a.milliseconds);
  const rows = steps.map((step) => [
    ...[step.milliseconds, step.gigaflopsPerSecond, step.gigabytesPerSecond].map(figure),
    step.kernels.join(" + "),
    nodeList(step.nodes),
  ]);
  const download = () => {
    const href = URL.createObjectURL(new Blob([chromeTrace(report)], { type: "application/json" }));
    element("a", { href, download: "trace.json" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return [
    heading("Timeline"),
    element(
      "div",
      { className: "bars timeline", role: "img", ariaLabel: "The steps in order, each as wide as its time" },
      ...stretches,
    ),
    element("p", {}, element("button", { onclick: download }, "Download the trace for Perfetto")),
    heading("Steps, the slowest first"),
    table(["ms", "GFLOP/s", "GB/s", "Kernels", "Nodes"], rows),
  ];
}

export async function page(): Promise<Node[]> {
  const cpu = await createRuntime({ backend: "wasm" });
  const gpu = await gpuRuntime();
  const details = element("div");

  async function open(file: File | undefined): Promise<void> {
    if (!file) return;
    details.replaceChildren(element("progress", { ariaLabel: "Reading" }));
    const externalData = Object.fromEntries(Array.from(picker.files ?? [], (file) => [file.name, file]));
    const inspection = await cpu.inspect(file);
    const needed = inspection.inputs.filter(({ optional }) => !optional);
    const guess = ({ shape }: Port) =>
      shape?.map((size, axis) => (typeof size === "number" ? size : axis === 0 ? 1 : USUAL_SIZE)).join(", ") ?? "1";
    const shapes = needed.map((port) => element("input", { type: "text", value: guess(port) }));
    const isReal = typeof gpu !== "string" && !gpu.info.adapter?.software;
    const backend = select(typeof gpu === "string" ? ["wasm"] : ["wasm", "webgpu"], isReal ? "webgpu" : "wasm");
    const output = element("div");

    const run = async ({ signal, report }: Job) => {
      const runtime = backend.value === "webgpu" && typeof gpu !== "string" ? gpu : cpu;
      const model = await runtime.load(file, {
        signal,
        externalData,
        onProgress: ({ loaded, total = 1 }) => report("Loading…", loaded / total),
      });
      try {
        report("Running…");
        const inputs = Object.fromEntries(
          needed.map((port, place) => [port.name, madeUp(port, shapes[place]?.value ?? "")]),
        );
        const results = await model.run(inputs, { signal });
        const profile = await model.profile(inputs, { runs: 5, warmup: 1, signal });
        const rows = Object.entries(results).map(([name, { shape, data }]) => [
          name,
          `[${shape.join(", ")}]`,
          Array.from(data.slice(0, 6) as Float32Array, (value) => figure(Number(value))).join("; "),
        ]);
        output.replaceChildren(
          heading("Results"),
          table(["Output", "Shape", "First values"], rows),
          ...timings(profile),
          folded("Generated code", code(await model.explain("code"))),
        );
        return `A run takes ${figure(profile.wall.median)} ms on ${model.backend}${profile.gpu ? `, of which ${figure(profile.gpu.median)} on the GPU` : ""}. ${model.reasons}`;
      } finally {
        await model.dispose();
      }
    };
    const controls = [
      ...needed.map(({ name }, place) => field(`Shape of ${name}`, shapes[place] as Node)),
      field("Back end", backend),
    ];
    details.replaceChildren(
      ...overview(inspection),
      heading("Run it on made-up inputs"),
      task("Run and profile", controls, run),
      output,
    );
  }

  const picker = element("input", { type: "file", multiple: true });
  const chosen = () => {
    const files = [...(picker.files ?? [])];
    open(files.find(({ name }) => name.endsWith(".onnx")) ?? files[0]).catch((error: unknown) =>
      details.replaceChildren(element("p", { role: "alert" }, failureText(error))),
    );
  };
  const ondrop = (event: DragEvent) => {
    event.preventDefault();
    picker.files = event.dataTransfer?.files ?? null;
    chosen();
  };
  picker.onchange = chosen;
  const zone = element(
    "div",
    { className: "drop", ondrop, ondragover: (event) => event.preventDefault() },
    field("Drop an ONNX file here, with any external data, or choose it", picker),
  );
  return [
    lead("See what is in a model, and where its time goes. The file never leaves this device."),
    ...(await gpuNotice("It runs on the CPU.")),
    zone,
    details,
  ];
}
