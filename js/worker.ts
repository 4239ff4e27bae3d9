// The worker's entry point: joins a host to this thread's message port.

import { Host } from "./host/host.js";
import { builtin, isNode } from "./platform.js";

if (isNode) {
  const port = builtin("node:worker_threads").parentPort;
  const host = new Host((message, transfer) => port?.postMessage(message, transfer));
  port?.on("message", (message) => host.receive(message));
} else {
  const host = new Host((message, transfer = []) => self.postMessage(message, { transfer }));
  self.onmessage = ({ data }) => host.receive(data);
  // A trap inside an asynchronous Rust call surfaces only here, and that call never settles.
  self.onunhandledrejection = ({ reason }) => host.crash(reason);
  self.onmessageerror = () => host.crash("a message could not be read");
}
