// A server on the loopback for tests: folders by name, and routes of a test's own.

import { createServer } from "node:http";
import { join } from "node:path";
import { ISOLATION, serveFolders } from "../../scripts/lib/serve.mjs";
import { root } from "../../scripts/lib/shell.mjs";

const BLANK = '<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,"><title>Test</title>';

export const send =
  (body, type = "application/octet-stream") =>
  (_, response) =>
    response.writeHead(200, { "content-type": type }).end(body);

/** `prefix` moves Weft's own files out of the way of a project's. */
export async function startServer({ folders = {}, routes = {}, headers = ISOLATION, prefix = "" } = {}) {
  const files = serveFolders({
    [`${prefix}/dist/`]: join(root, "dist"),
    "/support/": join(root, "tests/support"),
    ...folders,
  });
  const server = createServer((request, response) => {
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    const { pathname } = new URL(request.url, "http://localhost");
    if (routes[pathname]) return routes[pathname](request, response);
    if (pathname === "/blank") return response.writeHead(200, { "content-type": "text/html" }).end(BLANK);
    return files(request, response);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const close = () => {
    server.closeAllConnections();
    server.close();
  };
  return { origin: `http://127.0.0.1:${server.address().port}`, close };
}
