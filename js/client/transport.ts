// The ways to reach a host: a worker of Weft's, a worker of the caller's, or this same thread.

import { Host } from "../host/host.js";
import type { ToClient, ToHost } from "../protocol.js";
import { adoptWorker, type Channel, type Listener, startWorker } from "../workers.js";

export type Transport = Channel<ToHost>;

function inThread(listener: Listener<ToClient>): Transport {
  const host = new Host((message) => listener.receive(message));
  return { post: (message) => queueMicrotask(() => host.receive(message)), close: () => host.close() };
}

export function connect(
  url: URL,
  worker: boolean | (() => Worker) | undefined,
  listener: Listener<ToClient>,
): Transport {
  if (typeof worker === "function") return adoptWorker(worker(), listener);
  return (worker ?? true) ? startWorker(url, listener) : inThread(listener);
}
