// Starts worker.js in a browser or in Node, behind one interface.

import { messageOf } from "./errors.js";
import { builtin, isNode } from "./platform.js";
import type { Post } from "./protocol.js";

export interface Listener<Message> {
  receive(message: Message): void;
  /** The worker did not start, or has died. */
  broken(reason: string): void;
}

export interface Channel<Message> {
  post: Post<Message>;
  /** Whether the process must stay alive for an answer. */
  keepAlive?(busy: boolean): void;
  close(): void;
}

function nodeWorker<In, Out>(url: URL, listener: Listener<In>): Channel<Out> {
  // The parent's flags, such as --input-type or a loader, do not suit the worker.
  const worker = new (builtin("node:worker_threads").Worker)(url, { execArgv: [] });
  worker.on("message", (message) => listener.receive(message));
  worker.on("error", (error) => listener.broken(messageOf(error)));
  worker.on("exit", (status) => listener.broken(`exit status ${status}`));
  return {
    post: (message, transfer) => worker.postMessage(message, transfer as ArrayBuffer[]),
    keepAlive: (busy) => (busy ? worker.ref() : worker.unref()),
    close: () => void worker.terminate(),
  };
}

export function adoptWorker<In, Out>(worker: Worker, listener: Listener<In>): Channel<Out> {
  worker.addEventListener("message", ({ data }) => listener.receive(data));
  worker.addEventListener("messageerror", () => listener.broken("a message could not be read"));
  worker.addEventListener("error", (event) => {
    event.preventDefault();
    listener.broken(event.message ?? "its script did not load");
  });
  return { post: (message, transfer = []) => worker.postMessage(message, transfer), close: () => worker.terminate() };
}

/** A worker's script must share the page's origin, so one from elsewhere is imported by a Blob, which does. */
function browserWorker(url: URL): Worker {
  const options = { type: "module", name: "weft" } as const;
  if (url.origin === location.origin) return new Worker(url, options);
  const script = URL.createObjectURL(new Blob([`import ${JSON.stringify(url.href)};`], { type: "text/javascript" }));
  try {
    return new Worker(script, options);
  } finally {
    URL.revokeObjectURL(script);
  }
}

/** False in a service worker. */
export const canStartWorkers = isNode || typeof Worker !== "undefined";

export function startWorker<In, Out>(url: URL, listener: Listener<In>): Channel<Out> {
  return isNode ? nodeWorker(url, listener) : adoptWorker(browserWorker(url), listener);
}
