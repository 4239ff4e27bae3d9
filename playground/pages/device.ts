// What this device offers, and what would make it faster.

import { createRuntime, type RuntimeOptions } from "weft-runtime";
import { gpuNotice, gpuRuntime } from "../gpu.js";
import { element, heading, lead, note, table } from "../ui.js";

async function infoOf(options: RuntimeOptions) {
  const runtime = await createRuntime(options);
  await runtime.dispose();
  return runtime.info;
}

export async function page(): Promise<Node[]> {
  const [chosen, cpu, gpu] = await Promise.all([infoOf({}), infoOf({ backend: "wasm" }), gpuRuntime()]);
  const adapter = typeof gpu === "string" ? null : gpu.info.adapter;
  const facts = [
    ["Back end", chosen.backend],
    ["GPU", adapter ? [adapter.vendor, adapter.architecture, adapter.description].join(" ") : "none"],
    ["GPU features", adapter?.features.join(", ") || "none"],
    ["CPU tier", cpu.tier],
    ["CPU threads", `${cpu.threads} of ${navigator.hardwareConcurrency}`],
    ["Cross-origin isolated", crossOriginIsolated ? "yes" : "no"],
  ];
  const reasons = [...new Set([...chosen.reasons, ...cpu.reasons])];
  // The names may break between their words.
  const limits = Object.entries(adapter?.limits ?? {}).map(([name, limit]) => [
    name.replace(/[A-Z]/g, "\u200b$&"),
    limit.toLocaleString("en"),
  ]);
  return [
    lead("Weft compiles each model for the device that it finds. This is what it finds here."),
    ...(await gpuNotice("Models run on the CPU.")),
    element(
      "div",
      { className: "columns" },
      element("div", {}, heading("In use"), table(["What", "Here"], facts)),
      ...(adapter ? [element("div", {}, heading("The GPU's limits"), table(["Limit", "Value"], limits))] : []),
    ),
    heading("What would make it faster"),
    ...(reasons.length > 0
      ? reasons.map((reason) => note(`${reason[0]?.toUpperCase()}${reason.slice(1)}.`))
      : [note("Nothing: this is Weft's fastest path.")]),
  ];
}
