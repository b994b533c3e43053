// The official SDK's WebSocket client: a turn with a permission request, and a cancelled one.
import { createRequire } from "node:module";

const [modules, url] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const load = (name) => import(require.resolve(name));
const acp = await load("@agentclientprotocol/sdk");
const { createWebSocketStream } = await load("@agentclientprotocol/sdk/experimental/ws-client");

const stream = createWebSocketStream(url, {
  WebSocket: require("ws"),
  headers: { Authorization: `Bearer ${process.env.AGYPROXY_TOKEN}` },
});
const seen = { permissions: 0, text: "", stops: [] };
let onText = () => {};

await acp
  .client({ name: "sdk" })
  .onRequest("session/request_permission", ({ params }) => {
    seen.permissions += 1;
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onNotification("session/update", ({ params: { update } }) => {
    if (update.sessionUpdate !== "agent_message_chunk") return;
    seen.text += update.content.text;
    onText();
  })
  .connectWith(stream, async (agent) => {
    await agent.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
    const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [] });
    const prompt = async (text) => {
      const result = await agent.request("session/prompt", {
        sessionId,
        prompt: [{ type: "text", text }],
      });
      seen.stops.push(result.stopReason);
    };
    await prompt("run echo hi");
    onText = () => seen.text.endsWith("Waiting.") && agent.notify("session/cancel", { sessionId });
    await prompt("say Waiting.;;sleep");
  });
console.log(JSON.stringify(seen));
