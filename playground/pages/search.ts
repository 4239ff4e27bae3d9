// Semantic search over a visitor's own texts.

import { createSearch } from "../demos/search.js";
import { element, field, figure, table, task } from "../ui.js";
import { framed, modelChooser } from "./demo.js";

const TEXTS = [
  "The cat sleeps on the warm windowsill.",
  "Interest rates rose for the third time this year.",
  "Knead the dough, and leave it to rise overnight.",
  "The telescope caught light from a distant galaxy.",
  "Our puppy chased the ball across the park.",
];

export function page(): Promise<Node[]> {
  const [chooser, get] = modelChooser(
    new URLSearchParams(location.search).get("embedder") ?? "Xenova/all-MiniLM-L6-v2",
    createSearch,
  );
  const texts = element("textarea", { rows: 5, value: TEXTS.join("\n") });
  const query = element("input", { type: "text", value: "How do I bake bread?" });
  const output = element("div");
  const form = task("Search", [field("Texts, one to a line", texts), field("Query", query)], async (job) => {
    const { search } = await get(job);
    const started = performance.now();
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
