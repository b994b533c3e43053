// The messages themselves, each with what every middleware did to it.

import { allFrames, isEdit } from "./data.js";
import { badge, element, folded, marked, part, plain } from "./text.js";

/** @import { Frame, Step } from "./data.js" */

/** Indent JSON without parsing it, which would round its large numbers. @param {string} json */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  return json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token === "{" || token === "[") depth++;
    else if (token === "}" || token === "]") depth--;
    else if (token !== ",") return token === ":" ? ": " : token;
    return "}]".includes(token) ? newLine() + token : token + newLine();
  });
}

/** @param {Step} step @param {RegExp | null} pattern */
export function drawStep([by, verb, changes], pattern) {
  const members = changes.map(([path, pieces]) => part(path, [marked(pieces, pattern)]));
  return [element("h5", "", `${verb} by ${by}`), ...members];
}

/** @param {string} json @param {RegExp | null} pattern */
function excerpt(json, pattern) {
  const text = /"(?:text|title|message|stopReason)":"/.exec(json);
  const hit = pattern ? json.search(pattern) : -1;
  const start = hit >= 0 ? hit - 20 : text ? text.index + text[0].length : 17;
  const words = json.slice(Math.max(start, 0), start + 200);
  return hit < 0 && text ? words.replace(/(?<!\\)".*/, "") : words;
}

/** @param {number} index @param {RegExp | null} pattern */
export function drawFrame(index, pattern) {
  const [run, time, sender, toward, label, json, steps] = /** @type {Frame} */ (allFrames[index]);
  /** @param {string} frame */
  const source = (frame) => element("pre", "", marked(plain(indented(frame)), pattern));
  const summary = element(
    "summary",
    "head",
    element("b", "", label),
    element("span", "note", `run ${run}, ${time.toFixed(3)} s`),
    element("span", "note way", toward ? `${sender} → ${toward}` : sender),
    ...steps.filter(isEdit).map(([by, verb]) => badge([by, verb])),
    element("span", "excerpt", marked(plain(excerpt(json, pattern)), pattern)),
  );
  const row = folded(summary, () => [
    source(json),
    ...steps.flatMap((step) => [...drawStep(step, pattern), ...step[3].map(source)]),
  ]);
  row.className = "frame";
  return row;
}
