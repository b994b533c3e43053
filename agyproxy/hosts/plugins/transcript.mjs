// The host sends its whole transcript with each call, while the agent keeps its own. This module
// works out whether the two are still one conversation, and what the agent has yet to see.
import { createHash } from "node:crypto";

/** @import { Call, Json, Message } from "./types.js" */

/**
 * How far a session of the agent has come.
 * @typedef {object} Progress
 * @property {string} [session]
 * @property {number} [reply] The timestamp of the last reply that it finished.
 * @property {string[]} sent The marks of the messages that it has been sent since.
 * @property {number} [cost] Its cost so far.
 */

export const PROVIDER = "agyproxy";

/**
 * Hosts rewrite the text of old messages to save room, so text can't identify one.
 * @param {Message} message
 */
export const markOf = ({ role, timestamp, toolCallId }) => `${role} ${toolCallId ?? timestamp}`;

/**
 * A fork has another id, and a compaction puts another message first.
 * @param {Call} call
 */
export function conversationKey({ options, messages }) {
  const identity = JSON.stringify([options.sessionId, messages[0] && markOf(messages[0])]);
  return createHash("sha256").update(identity).digest("hex").slice(0, 32);
}

/**
 * The messages that the session has not seen. Undefined if it has seen one that is gone, as after
 * a rewind, or if the transcript has gone on in another session.
 * @param {Message[]} messages
 * @param {Progress} progress
 */
export function unseen(messages, { reply, sent }) {
  const isOurs = (/** @type {Message} */ each) =>
    each.role === "assistant" && each.provider === PROVIDER;
  const last = messages.findLastIndex((each) => isOurs(each) && each.timestamp === reply);
  if (last < 0 && reply !== undefined) return undefined;
  const later = messages.slice(last + 1);
  const marks = new Set(later.map(markOf));
  if (!sent.every((mark) => marks.has(mark))) return undefined;
  // Hosts keep or drop a reply that broke off. The session knows of it either way.
  const brokeOff = (/** @type {Message} */ each) => /^(aborted|error)$/.test(each.stopReason ?? "");
  const news = later.filter(
    (each) => !sent.includes(markOf(each)) && !(isOurs(each) && brokeOff(each)),
  );
  return news.some(isOurs) ? undefined : news;
}

/**
 * Text and images have the same form in the hosts, in ACP and in MCP.
 * @param {Message} message
 * @returns {Json[]}
 */
export function blocksOf({ content }) {
  if (typeof content === "string") return [text(content)];
  return content.flatMap((block) => {
    if (block.type === "image")
      return { type: "image", data: block.data, mimeType: block.mimeType };
    if (block.type === "toolCall")
      return text(`(Called ${block.name} ${JSON.stringify(block.arguments)})`);
    return block.type === "text" ? text(block.text) : [];
  });
}

/**
 * One prompt for these messages. Unless all are the user's, each says whose it is.
 * @param {Message[]} messages
 */
export function promptOf(messages) {
  // The host is retrying. The request may have had an effect, so it is not sent twice.
  if (!messages.length) return [text("Your last reply broke off. Go on from there.")];
  const labelled = messages.some(({ role }) => role !== "user");
  return messages.flatMap((message, index) => {
    const { role, toolName, isError } = message;
    const label =
      role === "toolResult" ? `${isError ? "error from" : "result of"} ${toolName}` : role;
    const lead = labelled ? `\n\n[${label}]\n` : index && "\n\n";
    return lead ? [text(lead), ...blocksOf(message)] : blocksOf(message);
  });
}

/** @param {string} words */
export const text = (words) => ({ type: "text", text: words });
