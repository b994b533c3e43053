// Oh My Pi's entry to the provider.
import { AssistantMessageEventStream, toolWireSchema } from "@oh-my-pi/pi-ai";
import { register } from "./provider.mjs";

/** @import { Json, Pi } from "./types.js" */

/** @param {Pi} pi */
export default (pi) =>
  register(pi, {
    name: "oh-my-pi",
    newStream: () => new AssistantMessageEventStream(),
    systemOf: ({ systemPrompt = [] }) => systemPrompt.join("\n\n"),
    toolsOf: ({ tools = [] }) =>
      tools.map((/** @type {Json} */ tool) => ({
        name: tool.name,
        description: tool.description,
        inputSchema: toolWireSchema(tool),
      })),
    thinking: (efforts) => ({ thinking: { mode: "effort", efforts } }),
    addUsage({ usage }, tokens) {
      const { input = 0, cacheRead = 0 } = usage.orchestration ?? {};
      usage.orchestration = {
        input: input + tokens.input,
        cacheRead: cacheRead + tokens.cacheRead,
      };
    },
  });
