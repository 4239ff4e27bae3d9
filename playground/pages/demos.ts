// The pages around the three demos, whose own code is in ../demos.

import type { SharedOptions } from "weft-runtime";
import { latestOnly, type Prediction } from "weft-runtime/image";
import { createChat } from "../demos/chat.js";
import { createClassifier } from "../demos/classify.js";
import { createSearch } from "../demos/search.js";
import { code, element, field, figure, folded, gpuNotice, type Job, lead, row, table, task } from "../ui.js";

type Source = string | File[];

const TEXTS = [
  "The cat sleeps on the warm windowsill.",
  "Interest rates rose for the third time this year.",
  "Knead the dough, and leave it to rise overnight.",
  "The telescope caught light from a distant galaxy.",
  "Our puppy chased the ball across the park.",
];

/** The controls that choose a model, and a function that gives it, loaded once for each choice. */
function modelChooser<Loaded extends { dispose(): Promise<void> }>(
  usual: string,
  load: (source: Source, options: SharedOptions) => Promise<Loaded>,
): [Node, (job: Job) => Promise<Loaded>] {
  const [name, folder] = [
    element("input", { type: "text", value: usual }),
    element("input", { type: "file", webkitdirectory: true }),
  ];
  let [loaded, isStale]: [Loaded | undefined, boolean] = [undefined, true];
  name.oninput = () => {
    [folder.value, isStale] = ["", true];
  };
  folder.onchange = () => {
    isStale = true;
  };
  async function get({ signal, report }: Job): Promise<Loaded> {
    if (isStale || !loaded) {
      await loaded?.dispose();
      const onProgress: SharedOptions["onProgress"] = ({ file, loaded, total }) =>
        report(`Loading ${file.split("/").at(-1)}: ${figure(loaded / 1e6)} MB`, total && loaded / total);
      loaded = await load(folder.files?.length ? [...folder.files] : name.value, { signal, onProgress, cache: true });
      isStale = false;
    }
    report("Running…");
    return loaded;
  }
  return [row(field("Model: a Hugging Face name, or a URL", name), field("Or a folder", folder)), get];
}

async function framed(name: keyof typeof DEMO_SOURCES, introduction: string, ...parts: Node[]): Promise<Node[]> {
  return [
    lead(introduction),
    ...(await gpuNotice("It runs on the CPU.")),
    ...parts,
    folded("The code", code(DEMO_SOURCES[name])),
  ];
}

export function searchPage(): Promise<Node[]> {
  const [chooser, get] = modelChooser(
    new URLSearchParams(location.search).get("embedder") ?? "Xenova/all-MiniLM-L6-v2",
    createSearch,
  );
  const [texts, query, output] = [
    element("textarea", { rows: 5, value: TEXTS.join("\n") }),
    element("input", { type: "text", value: "How do I bake bread?" }),
    element("div"),
  ];
  const form = task("Search", [field("Texts, one to a line", texts), field("Query", query)], async (job) => {
    const [{ search }, started] = [await get(job), performance.now()];
    const found = await search(query.value, texts.value.split("\n").filter(Boolean), job.signal);
    output.replaceChildren(
      table(
        ["Similarity", "Text"],
        found.map(({ score, text = "" }) => [score.toFixed(3), text]),
      ),
    );
    return `Ranked ${found.length} texts in ${figure(performance.now() - started)} ms.`;
  });
  return framed("search", "Ranks texts by meaning, not by shared words.", chooser, form, output);
}

export function chatPage(): Promise<Node[]> {
  const [chooser, get] = modelChooser("HuggingFaceTB/SmolLM2-135M-Instruct", createChat);
  const [log, message] = [
    element("div", { role: "log" }),
    element("input", { type: "text", value: "Why is the sky blue?", required: true }),
  ];
  const form = task("Send", [field("Message", message)], async (job) => {
    const [{ say }, question, answer] = [await get(job), message.value, element("p", { className: "message" })];
    log.append(element("p", { className: "message user" }, question), answer);
    message.value = "";
    const speed = await say(question, (piece) => answer.append(piece), job.signal);
    return `Read ${figure(speed?.prefillTokensPerSecond)} tokens a second, and wrote ${figure(speed?.decodeTokensPerSecond)}.`;
  });
  return framed("chat", "A small language model, on this device. It is quick rather than wise.", chooser, log, form);
}

function locator(source: Source): (path: string) => string | Blob {
  if (typeof source !== "string")
    return (path) => source.find((file) => file.webkitRelativePath.replace(/^[^/]*\//, "") === path) ?? missing(path);
  return (path) =>
    `${/^\w[\w.-]*\/[\w.-]+$/.test(source) ? `https://huggingface.co/${source}/resolve/main` : source.replace(/\/$/, "")}/${path}`;
}

function missing(path: string): never {
  throw new Error(`The folder has no ${path}.`);
}

export function classifyPage(): Promise<Node[]> {
  const [chooser, get] = modelChooser("Xenova/resnet-50", (source, options) =>
    createClassifier(locator(source), options),
  );
  const [photo, preview, output] = [
    element("input", { type: "file", accept: "image/*", required: true }),
    element("div"),
    element("div"),
  ];
  const show = (found: Prediction[] | undefined) =>
    found &&
    output.replaceChildren(
      table(
        ["Chance", "Class"],
        found.map(({ score, label, index }) => [`${(100 * score).toFixed(1)} %`, label ?? String(index)]),
      ),
    );

  const still = task("Classify", [field("Photo", photo)], async (job) => {
    const [{ pipeline }, file, started] = [await get(job), photo.files?.[0] as File, performance.now()];
    show(await pipeline.run(file, job));
    const src = URL.createObjectURL(file);
    preview.replaceChildren(
      element("img", { src, alt: file.name, className: "picture", onload: () => URL.revokeObjectURL(src) }),
    );
    return `Took ${figure(performance.now() - started)} ms.`;
  });
  const live = task("Use the camera", [], async (job) => {
    const [{ pipeline }, stream] = [
      await get(job),
      await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }),
    ];
    const video = element("video", { srcObject: stream, className: "picture", muted: true, playsInline: true });
    const classify = latestOnly((frame: HTMLVideoElement) => pipeline.run(frame, job));
    preview.replaceChildren(video);
    return new Promise<string>((_, stop) => {
      const next = () => {
        classify(video).then(show, stop);
        if (stream.active) video.requestVideoFrameCallback(next);
      };
      job.signal.addEventListener("abort", stop);
      video.play().then(() => video.requestVideoFrameCallback(next), stop);
    }).finally(() => {
      for (const track of stream.getTracks()) track.stop();
    });
  });
  return framed(
    "classify",
    "Names what a photo or the camera shows. Frames that come too fast are dropped.",
    chooser,
    still,
    live,
    element("div", { className: "columns" }, preview, output),
  );
}
