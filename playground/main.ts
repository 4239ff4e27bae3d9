// The playground's frame: a page for each address, made on first visit and kept.

import "./style.css";
import { element, failureText } from "./ui.js";

const PAGES: Record<string, [title: string, () => Promise<Node[]>]> = {
  device: ["This device", async () => (await import("./pages/device.js")).page()],
  race: ["CPU against GPU", async () => (await import("./pages/race.js")).page()],
  editor: ["Kernel editor", async () => (await import("./pages/editor.js")).page()],
  model: ["Your model", async () => (await import("./pages/model.js")).page()],
  search: ["Search", async () => (await import("./pages/demos.js")).searchPage()],
  chat: ["Chat", async () => (await import("./pages/demos.js")).chatPage()],
  classify: ["Classify", async () => (await import("./pages/demos.js")).classifyPage()],
};

const links = Object.entries(PAGES).map(([name, [title]]) => element("a", { href: `#${name}` }, title));
const main = document.querySelector("main") as HTMLElement;
const sections = new Map<string, HTMLElement>();
document.querySelector("nav")?.append(...links);

async function show(): Promise<void> {
  const name = Object.keys(PAGES).find((name) => location.hash === `#${name}`) ?? "device";
  const [title, make] = PAGES[name] as (typeof PAGES)[string];
  const known = sections.get(name);
  const section = known ?? element("section", {}, element("h1", {}, title));
  sections.set(name, section);
  main.replaceChildren(section);
  document.title = `${title} · Weft`;
  for (const link of links) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (!known)
    section.append(...(await make().catch((error: unknown) => [element("p", { role: "alert" }, failureText(error))])));
}

addEventListener("hashchange", () => {
  void show();
  main.focus({ preventScroll: true });
});
void show();
