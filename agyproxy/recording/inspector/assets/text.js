// Recorded text as text: its edits and search hits marked, and its control characters visible.

/** @import { Badge, Piece } from "./data.js" */

/** Controls but tab and line ends, and what is invisible or reorders text. Joiners are spelling. */
const CONTROL = /((?![\t\n\r])\p{Cc}|\p{Bidi_Control}|[\u200b\u2060\ufeff\u2028\u2029])/u;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) made.append(typeof child === "string" ? visible(child) : child);
  return made;
}

/** @param {string} character */
function codeOf(character) {
  return `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

/** For places that take no elements. @param {string} text */
export function spelledOut(text) {
  return text.replace(new RegExp(CONTROL, "gu"), codeOf);
}

/** @param {string} text */
function visible(text) {
  const fragment = document.createDocumentFragment();
  for (const [index, part] of text.split(CONTROL).entries()) {
    fragment.append(index % 2 ? element("span", "control", codeOf(part)) : part);
  }
  return fragment;
}

/** Case and the kind of white space don't count. @param {string} query */
export function patternOf(query) {
  const source = query.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return source ? new RegExp(source.replace(/\s+/g, "\\s+"), "giu") : null;
}

/** @param {string} text @returns {Piece[]} */
export function plain(text) {
  return [[text, "", ""]];
}

/**
 * Where the pattern is found in the text as it left agyproxy, or as it came. Each hit is a start
 * and an end among the characters of all pieces.
 * @param {Piece[]} pieces
 * @param {RegExp | null} pattern
 */
export function hitsIn(pieces, pattern) {
  if (!pattern) return [];
  /** @type {[number, number][]} */
  const hits = [];
  for (const skipped of pieces.some((piece) => piece[1] || piece[2]) ? [2, 1] : [2]) {
    const whole = pieces.map((piece) => (piece[skipped] ? "" : piece[0])).join("");
    let [index, passed, left] = [0, 0, 0];
    /** Positions are asked for in rising order. @param {number} position */
    const place = (position) => {
      for (let piece = pieces[index]; piece; piece = pieces[++index]) {
        if (piece[skipped]) left += piece[0].length;
        else if (position < passed + piece[0].length) break;
        else passed += piece[0].length;
      }
      return position + left;
    };
    for (const found of whole.matchAll(pattern)) {
      hits.push([place(found.index), place(found.index + found[0].length - 1) + 1]);
    }
  }
  hits.sort((a, b) => a[0] - b[0]);
  let end = 0;
  return hits.filter((hit) => {
    if (hit[0] < end) return false;
    end = hit[1];
    return true;
  });
}

/** More would freeze the page, as a search for one letter in a long reply does. */
export const MOST_MARKS = 2000;

/**
 * The first `mark` of each hit has the class `hit`.
 * @param {Piece[]} pieces
 * @param {RegExp | null} pattern
 */
export function marked(pieces, pattern) {
  const fragment = document.createDocumentFragment();
  const hits = hitsIn(pieces, pattern).slice(0, MOST_MARKS).reverse();
  let start = 0;
  for (const [index, [text, addedBy, removedBy]] of pieces.entries()) {
    const by = removedBy || addedBy;
    const node = element(removedBy ? "del" : addedBy ? "ins" : "span", "");
    if (by) node.title = spelledOut(`${removedBy ? "Removed" : "Added"} by ${by}`);
    if (by && /^\s*\n\s*$/.test(text)) node.className = "break";
    // A replacement is named once, after its new text.
    if (by && pieces[index + 1]?.[1] !== by) node.dataset["by"] = spelledOut(by);
    let done = 0;
    for (let hit = hits.at(-1); hit && hit[0] < start + text.length; hit = hits.at(-1)) {
      const from = Math.max(hit[0] - start, 0);
      const mark = element("mark", hit[0] < start ? "" : "hit", text.slice(from, hit[1] - start));
      node.append(visible(text.slice(done, from)), mark);
      done = hit[1] - start;
      if (done > text.length) break;
      hits.pop();
    }
    node.append(visible(text.slice(done)));
    fragment.append(node);
    start += text.length;
  }
  return fragment;
}

/** @param {Badge} badge */
export function badge([by, verb]) {
  return element("span", `badge ${verb}`, verb === "failed" ? by : `${verb} by ${by}`);
}

/** @param {string} name @param {Node[]} content */
export function part(name, content) {
  const box = element("pre", "");
  for (const node of content) box.append(node);
  return element("div", "part", element("span", "note", name), box);
}

/**
 * A `details` whose content is made when it is first opened.
 * @param {HTMLElement} summary
 * @param {() => Node[]} content
 */
export function folded(summary, content) {
  const details = element("details", "", summary);
  const fill = () => {
    for (const node of content()) details.append(node);
  };
  summary.addEventListener("click", fill, { once: true });
  return details;
}
