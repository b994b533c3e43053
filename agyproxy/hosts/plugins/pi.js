// pi's entry to the provider.
import {
  createAssistantMessageEventStream,
  getCurrentSystemPrompt,
  getCurrentTools,
} from "@earendil-works/pi-ai";
import { register } from "./provider.mjs";

/** @import { Json, Pi } from "./types.js" */

const LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];
const FREE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };

/** @param {Pi} pi */
export default (pi) =>
  register(pi, {
    name: "pi",
    newStream: createAssistantMessageEventStream,
    systemOf: ({ messages }) => getCurrentSystemPrompt(messages) ?? "",
    toolsOf: ({ messages }) =>
      getCurrentTools(messages).map((/** @type {Json} */ { name, description, parameters }) => ({
        name,
        description,
        inputSchema: parameters,
      })),
    thinking: (levels) => ({
      thinkingLevelMap: Object.fromEntries(
        LEVELS.map((each) => [each, levels.includes(each) ? each : null]),
      ),
    }),
    addUsage({ provider, model }, tokens) {
      const totalTokens = tokens.input + tokens.cacheRead;
      const usage = { ...tokens, output: 0, cacheWrite: 0, totalTokens, cost: FREE };
      pi.appendUsage({ kind: "earlier model calls", provider, model, usage });
    },
  });
