// What `entries.py` wrote into the page.

/** @typedef {[text: string, addedBy: string, removedBy: string]} Piece */
/** @typedef {[by: string, verb: string]} Badge */
/** @typedef {[by: string, verb: string, changes: [string, Piece[]][], after: string[]]} Step */
/**
 * One message. `toward` is empty if it reached no peer.
 * @typedef {[run: number, time: number, sender: string, toward: string, label: string,
 *   json: string, steps: Step[]]} Frame
 */
/**
 * A heading for a run, session or turn, or one thing in a turn.
 * @typedef {object} Entry
 * @property {string} kind
 * @property {string} title
 * @property {string} [started] A run's date.
 * @property {string} [opening] A turn's first words.
 * @property {boolean} [problem]
 * @property {string[]} [notes]
 * @property {Badge[]} [badges]
 * @property {Piece[]} [text]
 * @property {[name: string, text: string][]} [parts]
 * @property {[path: string, lines: string[]][]} [diffs]
 * @property {number[]} [frames]
 */

/** @param {string} name */
function load(name) {
  return [...document.querySelectorAll(`script[data-of="${name}"]`)].flatMap((script) => {
    script.remove();
    return JSON.parse(script.textContent ?? "");
  });
}

/** @type {Entry[]} */
export const entries = load("entries");
/** @type {Frame[]} */
export const allFrames = load("frames");
/** @type {[stage: string, calls: number, median: number, most: number][]} */
export const timings = load("timings");

/** Every chunk is given a message id, which would bury the other edits. @param {Step} step */
export const isEdit = (step) => step[1] !== "named";

/** The kinds of heading, outermost first. */
export const HEADINGS = ["run", "session", "turn"];
