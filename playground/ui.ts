// What the pages are built of. Text always goes in as text.

import { WeftError } from "weft-runtime";

type Child = Node | string;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const lead = (text: string) => element("p", { className: "lead" }, text);
export const note = (text: string) => element("p", { className: "note" }, text);
export const heading = (text: string) => element("h2", {}, text);
export const row = (...children: Child[]) => element("div", { className: "row" }, ...children);
export const field = (label: string, control: Node) => element("label", {}, element("span", {}, label), control);
export const code = (text: string) => element("pre", { tabIndex: 0 }, text);
export const folded = (title: string, ...children: Child[]) =>
  element("details", {}, element("summary", {}, title), ...children);
export const figure = (value: number | null | undefined) =>
  value == null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 });
export const failureText = (error: unknown) =>
  error instanceof WeftError ? `${error.code}: ${error.message}` : String(error);

export function select(choices: readonly string[], value = choices[0]): HTMLSelectElement {
  return element("select", {}, ...choices.map((choice) => element("option", { selected: choice === value }, choice)));
}

export function table(titles: string[], rows: Child[][]): HTMLElement {
  const head = element(
    "thead",
    {},
    element("tr", {}, ...titles.map((title) => element("th", { scope: "col" }, title))),
  );
  const body = element(
    "tbody",
    {},
    ...rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)))),
  );
  return element("div", { className: "scroll", tabIndex: 0 }, element("table", {}, head, body));
}

export interface Job {
  signal: AbortSignal;
  /** Without a share, the bar shows only that work goes on. */
  report(text: string, share?: number): void;
}

/** A form whose button starts long work, which shows progress, can be cancelled, and fails in the page. */
export function task(label: string, controls: Child[], work: (job: Job) => Promise<string>): HTMLFormElement {
  const start = element("button", { className: "primary" }, label);
  const cancel = element("button", { type: "button", hidden: true }, "Cancel");
  const bar = element("progress", { hidden: true, ariaLabel: "Progress" });
  const status = element("p", { role: "status" });
  const alert = element("p", { role: "alert" });
  const report: Job["report"] = (text, share) => {
    status.textContent = text;
    if (share === undefined) bar.removeAttribute("value");
    else bar.value = share;
  };
  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    if (start.ariaDisabled === "true") return;
    const controller = new AbortController();
    cancel.onclick = () => controller.abort();
    [start.ariaDisabled, cancel.hidden, bar.hidden, alert.textContent] = ["true", false, false, ""];
    report("Working…");
    try {
      report(await work({ signal: controller.signal, report }));
    } catch (error) {
      report(controller.signal.aborted ? "Cancelled." : "");
      if (!controller.signal.aborted) alert.textContent = failureText(error);
    } finally {
      [start.ariaDisabled, cancel.hidden, bar.hidden] = ["false", true, true];
    }
  }
  return element("form", { onsubmit: submit }, row(...controls, start, cancel), bar, status, alert);
}
