// Gathers an entry's declarations from the files that tsc writes, where each statement starts a line.

import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const DECLARATION = /^(?:export )?(?:declare )?(?:class|interface|type|function|const) (\w+)/m;
const LIST = /^(import|export) (?:type )?\{(.*)\}(?: from "(.*)\.js")?;/;

/** @typedef {{ file: string, name: string }} Reference */

/** @param {string} file */
function parse(file) {
  const statements = readFileSync(file, "utf8").match(/^(?:\/\*\*[\s\S]*?\*\/\n)?\w.*(?:\n[ })].*)*/gm) ?? [];
  /** @type {[Map<string, string>, Map<string, string>]} */
  const [texts, origins] = [new Map(), new Map()];
  const exported = [];
  for (const statement of statements) {
    const [, verb, list = "", from] = LIST.exec(statement) ?? [];
    const declared = DECLARATION.exec(statement)?.[1];
    const names = declared ? [declared] : list.split(",").flatMap((item) => item.trim().replace(/^type /, "") || []);
    if (declared) texts.set(declared, [texts.get(declared) ?? [], statement].flat().join("\n"));
    if (from) for (const name of names) origins.set(name, join(dirname(file), `${from}.d.ts`));
    if (verb === "export" || /^export /m.test(statement)) exported.push(...names);
  }
  return { texts, origins, exported };
}

/** Follows imports to the file that declares a name. @param {Reference} reference @returns {(Reference & { text: string }) | undefined} */
function find({ file, name }) {
  const { texts, origins } = parse(file);
  const [text, origin] = [texts.get(name), origins.get(name)];
  return text ? { file, name, text } : origin ? find({ file: origin, name }) : undefined;
}

/** What an entry exports, and then what that uses, apart from what has been seen. @param {string} entry @param {Set<string>} seen */
export function declarationsOf(entry, seen) {
  const due = parse(entry).exported.map((name) => ({ file: entry, name }));
  const exportedCount = due.length;
  /** @type {string[]} */
  const declarations = [];
  for (const [place, reference] of due.entries()) {
    const found = find(reference);
    if (!found || seen.has(found.file + found.name)) continue;
    seen.add(found.file + found.name);
    const text = found.text.replace(/^ *(#private;|(\/\*\*.*\n *)?private .*)\n/gm, "");
    const prefix = place < exportedCount ? "export " : "";
    declarations.push(text.replace(/^(?=\w)(export )?(declare )?/gm, prefix));
    const words = text.replace(/\/\*\*[\s\S]*?\*\//g, "").match(/\b[A-Z]\w+/g) ?? [];
    due.push(...[...new Set(words)].map((name) => ({ file: found.file, name })));
  }
  return declarations;
}
