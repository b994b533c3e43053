// What a plugin remembers between runs: small JSON files in agyproxy's state folder.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { launch, outputOf, readSettings } from "./agent.mjs";

/** @import { Json, ListedModel } from "./types.js" */

/** For a model whose size is not known yet: where Google's engine compacts a conversation. */
const USUAL_CONTEXT = 256_000;

/** @param {string} name */
const pathOf = (name) => join(readSettings().state, `${name}.json`);

/**
 * Undefined for a file that is missing or damaged: all of them can be made again.
 * @param {string} name
 * @returns {Json}
 */
export function recall(name) {
  try {
    return JSON.parse(readFileSync(pathOf(name), "utf8"));
  } catch {
    return undefined;
  }
}

/** @param {string} name @param {Json} value */
export function remember(name, value) {
  const path = pathOf(name);
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(`${path}.${process.pid}`, JSON.stringify(value), { mode: 0o600 });
  renameSync(`${path}.${process.pid}`, path);
}

/** The account's models as last seen, and `default`, which works before there is a list. */
export function knownModels() {
  /** @type {ListedModel[]} */
  const listed = recall("models") ?? [];
  const sizes = recall("context-sizes") ?? {};
  const fallback = {
    id: "default",
    name: "Antigravity's default",
    thinking_levels: [],
    context_size: null,
  };
  return [...listed, fallback].map((model) => ({
    id: model.id,
    name: model.name,
    levels: model.thinking_levels,
    context: /** @type {number} */ (sizes[model.id] ?? model.context_size ?? USUAL_CONTEXT),
  }));
}

export async function refreshModels() {
  remember("models", JSON.parse(await outputOf(launch(["models", "--json"]))));
}

/**
 * Keep the size that the agent has reported, and say whether it is news.
 * @param {string} id
 * @param {number} size
 */
export function learnContextSize(id, size) {
  if (knownModels().some((model) => model.id === id && model.context === size)) return false;
  remember("context-sizes", { ...recall("context-sizes"), [id]: size });
  return true;
}
