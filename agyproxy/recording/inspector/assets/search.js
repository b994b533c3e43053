// Which entries and frames the filters and the search leave.

import { entryAt, textsOf } from "./conversation.js";
import { allFrames, entries, HEADINGS, isEdit } from "./data.js";
import { hitsIn, MOST_MARKS, patternOf } from "./text.js";

/** @import { Entry } from "./data.js" */
/** @import { State } from "./state.js" */

/** @param {Entry} entry @param {State} state */
function passes({ badges = [], problem }, { show, by }) {
  if (by && !badges.some(([name]) => name === by)) return false;
  return show === "problems" ? Boolean(problem) : !show || badges.length > 0;
}

/** A turn is shown whole, under its headings, if anything in it passes. @param {State} state */
export function shownEntries(state) {
  const shown = new Set();
  /** @type {number[]} */
  const above = [];
  const turns = entries.map((entry, index) => {
    const level = HEADINGS.indexOf(entry.kind);
    if (level >= 0) above.splice(level, 3, index);
    if (passes(entry, state)) for (const heading of above) shown.add(heading);
    return above.at(-1);
  });
  return [...entries.keys()].filter((index) => shown.has(turns[index]));
}

/**
 * Each hit, as its entry and its number there.
 * @param {number[]} indexes
 * @param {RegExp | null} pattern
 * @returns {[entry: number, number: number][]}
 */
export function hitsAmong(indexes, pattern) {
  return (pattern ? indexes : []).flatMap((index) =>
    textsOf(entryAt(index))
      .flatMap((pieces) => hitsIn(pieces, pattern).slice(0, MOST_MARKS))
      .map((_, number) => /** @type {[number, number]} */ ([index, number])),
  );
}

/** @param {State} state */
export function shownFrames({ of, search, show, by }) {
  const pattern = patternOf(JSON.stringify(search).slice(1, -1));
  const matching = new Set(
    allFrames.flatMap(([, , , , , json, steps], index) => {
      const copies = [json, ...steps.flatMap((step) => step[3])];
      return !pattern || copies.some((copy) => copy.search(pattern) >= 0) ? [index] : [];
    }),
  );
  // A phrase that spans chunks is in no frame, so it finds those of its whole text.
  for (const [index, number] of hitsAmong([...entries.keys()], patternOf(search))) {
    const frames = number ? [] : (entryAt(index).frames ?? []);
    if (!frames.some((frame) => matching.has(frame))) for (const f of frames) matching.add(f);
  }
  const problems = new Set(entries.flatMap((entry) => (entry.problem && entry.frames) || []));
  return (entries[of ? Number(of) : -1]?.frames ?? [...allFrames.keys()]).filter((index) => {
    const steps = allFrames[index]?.[6] ?? [];
    if (!matching.has(index) || (by && !steps.some(([name]) => name === by))) return false;
    return show === "problems" ? problems.has(index) : !show || steps.some(isEdit);
  });
}
