// A conversation with a small language model.

import { createChat } from "../demos/chat.js";
import { element, field, figure, task } from "../ui.js";
import { framed, modelChooser } from "./demo.js";

export function page(): Promise<Node[]> {
  const [chooser, get] = modelChooser("HuggingFaceTB/SmolLM2-135M-Instruct", createChat);
  const log = element("div", { role: "log" });
  const message = element("input", { type: "text", value: "Why is the sky blue?", required: true });
  const form = task("Send", [field("Message", message)], async (job) => {
    const { say } = await get(job);
    const question = message.value;
    const answer = element("p", { className: "message" });
    log.append(element("p", { className: "message user" }, question), answer);
    message.value = "";
    const speed = await say(question, (piece) => answer.append(piece), job.signal);
    return `Read ${figure(speed?.prefillTokensPerSecond)} tokens a second, and wrote ${figure(speed?.decodeTokensPerSecond)}.`;
  });
  return framed("chat", "A small language model, on this device. It is quick rather than wise.", chooser, log, form);
}
