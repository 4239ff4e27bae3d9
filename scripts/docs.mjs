// Writes the pages of the manual that come from the code. With --check, fails if one is out of date.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { declarationsOf } from "./lib/declarations.mjs";
import { fail, output, root } from "./lib/shell.mjs";

const { exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

function reference() {
  const seen = new Set();
  const sections = Object.entries(exports).flatMap(([entry, { types }]) => {
    if (!types) return [];
    const declarations = declarationsOf(join(root, types), seen).join("\n\n");
    return `## weft-runtime${entry.slice(1)}\n\n\`\`\`typescript\n${declarations}\n\`\`\`\n`;
  });
  const note = [
    "`npm run docs` writes this from the declarations. A name without `export` is shown because an exported one uses it.",
    "The classes are exported as types only, but for `WeftError`, `ResidentTensor` and those of `weft-runtime/ort`.",
  ].join("\n");
  return ["# API reference\n", `${note}\n`, ...sections].join("\n");
}

function operators() {
  const table = output("cargo", ["run", "--quiet", "--package", "weft-onnx", "--example", "operators"]);
  const page = readFileSync(join(root, "docs/operators.md"), "utf8");
  return `${page.slice(0, page.indexOf("| Family |"))}${table ?? fail("The operators could not be listed.")}\n`;
}

for (const [name, text] of Object.entries({ "docs/api.md": reference(), "docs/operators.md": operators() })) {
  if (!process.argv.includes("--check")) writeFileSync(join(root, name), text);
  else if (readFileSync(join(root, name), "utf8") !== text) fail(`${name} is out of date. Run npm run docs.`);
}
