// The ways to reach a host: a browser's worker, Node's worker, or this same thread.

import { messageOf } from "../errors.js";
import { Host } from "../host/host.js";
import { builtin, isNode } from "../platform.js";
import type { Post, ToClient, ToHost } from "../protocol.js";

export interface Listener {
  receive(message: ToClient): void;
  /** The worker did not start, or has died. */
  broken(reason: string): void;
}

export interface Transport {
  post: Post<ToHost>;
  /** Whether the process must stay alive for an answer. */
  keepAlive?(busy: boolean): void;
  close(): void;
}

function inThread(listener: Listener): Transport {
  const host = new Host((message) => listener.receive(message));
  return { post: (message) => queueMicrotask(() => host.receive(message)), close: () => host.close() };
}

function nodeWorker(url: URL, listener: Listener): Transport {
  // The parent's flags, such as --input-type or a loader, do not suit the worker.
  const worker = new (builtin("node:worker_threads").Worker)(url, { execArgv: [] });
  worker.on("message", (message) => listener.receive(message));
  worker.on("error", (error) => listener.broken(messageOf(error)));
  worker.on("exit", (status) => listener.broken(`exit status ${status}`));
  return {
    post: (message, transfer) => worker.postMessage(message, transfer),
    keepAlive: (busy) => (busy ? worker.ref() : worker.unref()),
    close: () => void worker.terminate(),
  };
}

function browserWorker(worker: Worker, listener: Listener): Transport {
  worker.addEventListener("message", ({ data }) => listener.receive(data));
  worker.addEventListener("messageerror", () => listener.broken("a message could not be read"));
  worker.addEventListener("error", (event) => {
    event.preventDefault();
    listener.broken(event.message ?? "its script did not load");
  });
  return { post: (message, transfer = []) => worker.postMessage(message, transfer), close: () => worker.terminate() };
}

/** A worker's script must share the page's origin, so one from elsewhere is imported by a Blob, which does. */
function startWorker(url: URL): Worker {
  const options = { type: "module", name: "weft" } as const;
  if (url.origin === location.origin) return new Worker(url, options);
  const script = URL.createObjectURL(new Blob([`import ${JSON.stringify(url.href)};`], { type: "text/javascript" }));
  try {
    return new Worker(script, options);
  } finally {
    URL.revokeObjectURL(script);
  }
}

export function connect(url: URL, worker: boolean | (() => Worker) | undefined, listener: Listener): Transport {
  if (typeof worker === "function") return browserWorker(worker(), listener);
  // A service worker cannot start workers.
  if (!(worker ?? (isNode || typeof Worker !== "undefined"))) return inThread(listener);
  return isNode ? nodeWorker(url, listener) : browserWorker(startWorker(url), listener);
}
