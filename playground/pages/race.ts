// Matrix products of growing size, on everything that the device has.

import "uplot/dist/uPlot.min.css";
import Plot from "uplot";
import { tensor } from "weft-runtime";
import { gpuNotice } from "../gpu.js";
import { element, field, figure, heading, type Job, lead, row, select, table, task } from "../ui.js";
import { type Contender, contenders, type Lap } from "./contenders.js";

const SIZES = [32, 64, 128, 256, 512, 1024, 2048, 4096];
const COLOURS = ["#8a8f9c", "#d9a400", "#e07b00", "#d6452f", "#b0308f", "#2a9d5c", "#1597b5", "#5b68f0"];

/** One that takes longer leaves the race, since the next size takes eight times as long. */
const SLOWEST_MILLISECONDS = 150;

type Results = Map<Contender, Lap[]>;

const rate = (size: number, milliseconds: number) => (2 * size ** 3) / milliseconds / 1e6;

/** Small whole numbers, so that every right product is exactly the same. */
function matrix(size: number) {
  // A prime count of them is repeated, since drawing millions would hold up the page.
  const data = new Float32Array(size * size);
  data.set(Array.from({ length: 1021 }, () => Math.floor(Math.random() * 9) - 4));
  for (let filled = 1021; filled < data.length; filled *= 2) data.copyWithin(filled, 0, filled);
  return tensor(data, [size, size]);
}

/** The size from which the GPU wins at every size measured, copies included. */
function crossover(results: Results, sizes: number[]): number | undefined {
  const best = (place: number, isOnGpu: boolean) =>
    Math.min(
      ...[...results].map(
        ([contender, laps]) => (contender.isOnGpu === isOnGpu && laps[place]?.milliseconds) || Infinity,
      ),
    );
  return sizes[sizes.findLastIndex((_, place) => !(best(place, true) < best(place, false))) + 1];
}

function chart(box: HTMLElement, results: Results, sizes: number[], value: (size: number, lap: Lap) => number): Plot {
  const [quiet, mark] = [getComputedStyle(box).color, crossover(results, sizes)];
  const axis = { stroke: quiet, grid: { stroke: "#8882" }, ticks: { show: false } };
  const drawMark = (plot: Plot) => {
    if (mark === undefined) return;
    Object.assign(plot.ctx, { fillStyle: quiet, textAlign: "right" });
    plot.ctx.fillRect(plot.valToPos(mark, "x", true), plot.bbox.top, 1, plot.bbox.height);
    plot.ctx.fillText("GPU wins → ", plot.valToPos(mark, "x", true), plot.bbox.top + 12);
  };
  const options: Plot.Options = {
    width: box.clientWidth - 16,
    height: 260,
    scales: { x: { time: false, distr: 3, log: 2 }, y: { distr: 3 } },
    axes: [axis, axis],
    legend: { live: false },
    series: [
      { label: "Size" },
      ...[...results.keys()].map(({ name, isOnGpu }, place) => ({
        label: name,
        stroke: COLOURS[place],
        width: 2,
        dash: isOnGpu ? [] : [6, 3],
      })),
    ],
    hooks: { draw: [drawMark] },
  };
  const lines = [...results.values()].map((laps) =>
    sizes.map((size, place) => (laps[place] ? value(size, laps[place]) : null)),
  );
  return new Plot(options, [sizes, ...lines], box);
}

function summary(results: Results, sizes: number[]): HTMLElement {
  const rows = [...results].flatMap(([{ name }, laps]) => {
    const [lap, size = 0] = [laps.at(-1), sizes[laps.length - 1]];
    if (!lap) return [];
    const { milliseconds, gpuMilliseconds: gpu } = lap;
    const overhead = gpu === undefined ? undefined : Math.max(0, milliseconds - gpu);
    return [[name, String(size), ...[milliseconds, rate(size, milliseconds), gpu, overhead].map(figure)]];
  });
  return table(["Contender", "Size", "Total ms", "GFLOP/s", "GPU ms", "Copies and messages ms"], rows);
}

/** Driven by the page's own thread, so it would stutter if that were kept busy. */
function pulse(): [Node, (signal: AbortSignal) => void] {
  const [dot, label] = [element("div"), element("span", {}, "The page stays responsive")];
  const animate = (signal: AbortSignal, last = performance.now(), longest = 0) =>
    requestAnimationFrame((now) => {
      if (!matchMedia("(prefers-reduced-motion)").matches)
        dot.style.translate = `${3.55 * (1 + Math.sin(now / 250))}rem`;
      label.textContent = `Longest frame: ${longest.toFixed(0)} ms`;
      if (!signal.aborted) animate(signal, now, Math.max(longest, now - last));
    });
  return [row(element("div", { className: "track" }, dot), label), animate];
}

export async function page(): Promise<Node[]> {
  const largest = select(SIZES.slice(1).map(String), "1024");
  const [track, animate] = pulse();
  const output = element("div");
  let [plots, draw] = [[] as Plot[], () => {}];
  let width = 0;
  // Also when the visitor comes back from another page, since a chart cannot be drawn out of sight.
  new ResizeObserver(() => {
    if (output.clientWidth !== width) requestAnimationFrame(() => draw());
    width = output.clientWidth;
  }).observe(output);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());

  async function race({ signal, report }: Job): Promise<string> {
    const results: Results = new Map((await contenders(signal)).map((contender) => [contender, []]));
    const sizes = SIZES.filter((size) => size <= Number(largest.value));
    draw = () => {
      if (!output.isConnected) return;
      const time = element("div", { className: "chart" });
      const speed = element("div", { className: "chart" });
      const charts = element(
        "div",
        { className: "columns" },
        element("div", {}, heading("Milliseconds, by size"), time),
        element("div", {}, heading("GFLOP/s, by size"), speed),
      );
      output.replaceChildren(charts, heading("At the largest size that each reached"), summary(results, sizes));
      for (const plot of plots) plot.destroy();
      plots = [
        chart(time, results, sizes, (_, lap) => lap.milliseconds),
        chart(speed, results, sizes, (size, lap) => rate(size, lap.milliseconds)),
      ];
    };
    for (const [place, size] of sizes.entries()) {
      const [a, b] = [matrix(size), matrix(size)];
      let first: Lap["product"] | undefined;
      for (const [contender, laps] of results) {
        if (laps.length < place || (laps.at(-1)?.milliseconds ?? 0) > SLOWEST_MILLISECONDS) continue;
        report(`${size} × ${size}: ${contender.name}`, place / sizes.length);
        const lap = await contender.multiply(a, b);
        first ??= lap.product;
        for (let at = 0; at < size * size; at++)
          if (lap.product[at] !== first[at])
            throw new Error(`${contender.name} disagrees with the others at size ${size}.`);
        laps.push({ ...lap, product: [] });
      }
      draw();
    }
    const mark = crossover(results, sizes);
    return `All results agree. ${mark ? `The GPU wins from size ${mark} on, copies included.` : "The CPU wins at the largest size."}`;
  }

  const form = task("Race", [field("Largest size", largest)], (job) => {
    const ended = new AbortController();
    const signal = AbortSignal.any([job.signal, ended.signal]);
    animate(signal);
    return race({ ...job, signal }).finally(() => ended.abort());
  });
  const introduction =
    "Multiplies square matrices of growing size. Each time runs from the call to its result, so small jobs show what a GPU's round trip costs.";
  return [lead(introduction), ...(await gpuNotice("The CPU's tiers race alone.")), form, track, output];
}
