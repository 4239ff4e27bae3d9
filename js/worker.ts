// The worker's entry point. It is the engine's host, unless its first message makes it a thread of a host's pool.

import { Host } from "./host/host.js";
import { joinPool, type ToThread } from "./host/threads.js";
import { builtin, isNode } from "./platform.js";
import type { Post, ToHost } from "./protocol.js";

const port = isNode ? builtin("node:worker_threads").parentPort : undefined;
const post: Post<unknown> = (message, transfer = []) =>
  port ? port.postMessage(message, transfer as ArrayBuffer[]) : self.postMessage(message, { transfer });
const host = new Host(post);
let thread: ((message: ToThread) => void) | undefined;

function receive(message: ToHost | ToThread): void {
  if (message.kind === "join") {
    thread = joinPool(message);
    post("ready");
  } else if (message.kind === "install" || message.kind === "drive") {
    thread?.(message);
  } else {
    host.receive(message);
  }
}

if (port) {
  port.on("message", receive);
} else {
  self.onmessage = ({ data }) => receive(data);
  // A trap inside an asynchronous Rust call surfaces only here, and that call never settles.
  self.onunhandledrejection = ({ reason }) => host.crash(reason);
  self.onmessageerror = () => host.crash("a message could not be read");
}
