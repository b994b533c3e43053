// The host's tools as an MCP server on loopback. agyproxy stands before it, and relays slow calls.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Json, Tool, ToolResult } from "./types.js" */
/** @typedef {{ tools: Tool[], call(name: string, input: Json): Promise<ToolResult> }} Toolbox */

export const SERVER = "host";

export class ToolServer {
  /**
   * By the secret that each session was given.
   * @type {Map<string | undefined, Toolbox>}
   */
  #toolboxes = new Map();
  #http = createServer((request, response) => {
    this.#serve(request, response).catch(() => response.destroy());
  });
  #listening = once(this.#http.listen(0, "127.0.0.1"), "listening");

  constructor() {
    this.#http.on("connection", (socket) => socket.unref()).unref();
  }

  /**
   * The entry of `mcpServers` that leads to these tools.
   * @param {Toolbox} toolbox
   */
  async offer(toolbox) {
    await this.#listening;
    const known = [...this.#toolboxes].find(([, each]) => each === toolbox);
    const value = known?.[0] ?? `Bearer ${randomUUID()}`;
    this.#toolboxes.set(value, toolbox);
    const { port } = /** @type {{ port: number }} */ (this.#http.address());
    const url = `http://127.0.0.1:${port}/mcp`;
    return { type: "http", name: SERVER, url, headers: [{ name: "Authorization", value }] };
  }

  /** @param {Toolbox} toolbox */
  withdraw(toolbox) {
    for (const [secret, each] of this.#toolboxes)
      if (each === toolbox) this.#toolboxes.delete(secret);
  }

  /** @param {IncomingMessage} request @param {ServerResponse} response */
  async #serve(request, response) {
    // Only a web page sends an origin.
    const toolbox = !request.headers.origin && this.#toolboxes.get(request.headers.authorization);
    if (!toolbox) return response.writeHead(401).end();
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = /** @type {Json} */ (await json(request));
    if (id === undefined) return response.writeHead(202).end();
    const result = await answer(toolbox, method, params);
    const body = result ? { result } : { error: { code: -32601, message: "Method not found" } };
    response.writeHead(200, { "content-type": "application/json" });
    return response.end(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
  }
}

/** @param {Toolbox} toolbox @param {string} method @param {Json} params */
function answer(toolbox, method, params) {
  switch (method) {
    case "initialize":
      return {
        protocolVersion: "2025-11-25",
        capabilities: { tools: {} },
        serverInfo: { name: SERVER, version: "1" },
      };
    case "ping":
      return {};
    case "tools/list":
      return { tools: toolbox.tools };
    case "tools/call":
      return toolbox.call(params.name, params.arguments ?? {});
  }
}
