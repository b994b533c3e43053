// Drawing the conversation's entries, and its outline.

import { allFrames, entries, HEADINGS } from "./data.js";
import { drawStep } from "./frames.js";
import { address, amend } from "./state.js";
import { badge, element, folded, marked, part, plain } from "./text.js";

/** @import { Entry, Piece } from "./data.js" */

/** @param {number} index */
export function entryAt(index) {
  return /** @type {Entry} */ (entries[index]);
}

/** @param {Entry} entry */
function titleOf({ title, started }) {
  const date = new Date(started ?? "");
  if (Number.isNaN(date.getTime())) return title;
  return `${title}, ${date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
}

/** The texts that a search looks through, in the order in which they are drawn.
 * @param {Entry} entry @returns {Piece[][]} */
export function textsOf(entry) {
  if (HEADINGS.includes(entry.kind)) return [];
  const diffs = (entry.diffs ?? []).flatMap(([path, lines]) => [path, ...lines]);
  const rest = [...(entry.parts ?? []).map(([, text]) => text), ...diffs];
  return [
    ...[entry.title, ...(entry.notes ?? [])].map(plain),
    entry.text ?? [],
    ...rest.map(plain),
  ];
}

/** @param {number} index @param {RegExp | null} pattern */
export function drawEntry(index, pattern) {
  const entry = entryAt(index);
  const { kind, notes = [], badges = [], frames = [] } = entry;
  const level = /** @type {const} */ (["h2", "h3", "h4"])[HEADINGS.indexOf(kind)];
  /** @param {string} text */
  const found = (text) => marked(plain(text), level ? null : pattern);
  const head = element(
    "div",
    "head",
    element(level ?? "h5", "", found(titleOf(entry))),
    ...notes.map((note) => element("span", "note", found(note))),
    ...badges.map(badge),
  );
  if (frames.length) {
    const link = element("a", "", frames.length > 1 ? `${frames.length} frames` : "1 frame");
    link.href = address({ view: "frames", of: `${index}`, search: "", show: "", by: "" });
    link.addEventListener("click", () => amend({ at: `${index}` }));
    head.append(link);
  }
  const article = element("article", entry.problem ? `${kind} problem` : kind, head);
  if (entry.text?.length) article.append(element("div", "text", marked(entry.text, pattern)));
  for (const [name, text] of entry.parts ?? []) article.append(part(name, [found(text)]));
  for (const [path, lines] of entry.diffs ?? []) {
    const rows = lines.map((line) =>
      element("div", line[0] === "+" ? "plus" : line[0] === "-" ? "minus" : "", found(line)),
    );
    article.append(part("Diff", [element("b", "", found(path)), ...rows]));
  }
  // Text has its changes marked in place.
  if (!["prompt", "reply", "thought"].includes(kind) && badges.some(([, v]) => v === "changed")) {
    const steps = () => frames.flatMap((frame) => allFrames[frame]?.[6] ?? []);
    const changes = () => steps().flatMap((step) => drawStep(step, null));
    article.append(folded(element("summary", "", "What was changed"), changes));
  }
  return article;
}

/** @param {number} index */
export function drawLink(index) {
  const entry = entryAt(index);
  const words = entry.opening ? `${entry.title.replace("Turn ", "")}. ${entry.opening}` : "";
  const label = (entry.problem ? "✗ " : "") + (words || titleOf(entry));
  const link = element("a", entry.problem ? `${entry.kind} problem` : entry.kind, label);
  link.href = address({ view: "", of: "", at: `${index}` });
  return link;
}
