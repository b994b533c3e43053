// The official SDK's WebSocket server, with an agent that echoes. It prints its port.
import { createServer } from "node:http";
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const load = (name) => import(require.resolve(name));
const acp = await load("@agentclientprotocol/sdk");
const { AcpServer } = await load("@agentclientprotocol/sdk/experimental/server");
const { createNodeWebSocketUpgradeHandler } = await load("@agentclientprotocol/sdk/experimental/node");

const agent = acp
  .agent({ name: "echo" })
  .onRequest("initialize", () => ({
    protocolVersion: 1,
    agentInfo: { name: "antigravity-acp", version: "1.5.0" },
    agentCapabilities: { loadSession: true },
  }))
  .onRequest("session/new", () => ({ sessionId: "s1" }))
  .onRequest("session/load", () => ({}))
  .onRequest("session/prompt", async ({ params: { sessionId, prompt }, client }) => {
    const update = { sessionUpdate: "agent_message_chunk", content: prompt[0] };
    await client.notify("session/update", { sessionId, update });
    if (prompt[0].text === "wait") await new Promise(() => {});
    return { stopReason: "end_turn" };
  });

const sockets = new (require("ws").WebSocketServer)({ noServer: true });
const server = createServer();
server.on("upgrade", createNodeWebSocketUpgradeHandler(new AcpServer({ agent }), sockets));
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
