// Drawing the state, and the controls that change it.

import { drawEntry, drawLink, entryAt } from "./conversation.js";
import { allFrames, entries, HEADINGS, timings } from "./data.js";
import { drawFrame } from "./frames.js";
import { LongList } from "./list.js";
import { hitsAmong, shownEntries, shownFrames } from "./search.js";
import { address, amend, currentState } from "./state.js";
import { element, patternOf, spelledOut } from "./text.js";

/** @import { State } from "./state.js" */

/** @param {string} id */
const control = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const [main, count, contents] = [control("main"), control("count"), control("contents")];
const [list, outline] = [new LongList(main), new LongList(control("outline"))];
const viewButtons = document.querySelectorAll("button[data-view]");
const FILTERS = /** @type {const} */ (["search", "show", "by"]);

/** @type {[entry: number, number: number][]} */
let hits = [];
let currentHit = 0;

function draw() {
  const state = currentState();
  for (const id of FILTERS) if (control(id).value !== state[id]) control(id).value = state[id];
  for (const button of viewButtons) {
    button.setAttribute("aria-pressed", `${button.getAttribute("data-view") === state.view}`);
  }
  const shown = shownEntries(state);
  const headings = shown.filter((index) => HEADINGS.includes(entryAt(index).kind));
  const place = outline.top();
  outline.show(headings, drawLink);
  outline.goTo(place);
  hits = [];
  count.value = "";
  if (state.view === "times") drawTimes();
  else if (state.view === "frames") drawFrames(state);
  else drawConversation(state, shown);
  if (!main.childElementCount) main.append(element("p", "note", "Nothing matches."));
}

/** @param {State} state @param {number[]} shown */
function drawConversation(state, shown) {
  const pattern = patternOf(state.search);
  list.show(shown, (index) => drawEntry(index, pattern));
  const failed = entries.findIndex((entry) => entry.kind === "turn" && entry.problem);
  hits = hitsAmong(shown, pattern);
  if (pattern) count.value = "No hits";
  if (hits.length && !state.at) showHit(0);
  else list.goTo(state.at ? Number(state.at) : failed > 2 ? failed : 0);
  if (hits.length && state.at) {
    currentHit = hits.findIndex(([entry]) => entry >= Number(state.at)) - 1;
    count.value = `${hits.length.toLocaleString()} hits`;
  }
}

/** @param {number} number */
function showHit(number) {
  currentHit = (number + 2 * hits.length) % hits.length;
  const hit = hits[currentHit];
  if (!hit) return;
  const mark = list.goTo(hit[0])?.querySelectorAll("mark.hit")[hit[1]];
  mark?.classList.add("current");
  mark?.scrollIntoView({ block: "center" });
  count.value = `${(currentHit + 1).toLocaleString()} of ${hits.length.toLocaleString()}`;
}

/** @param {State} state */
function drawFrames(state) {
  const [shown, pattern] = [shownFrames(state), patternOf(state.search)];
  list.show(shown, (index) => drawFrame(index, pattern));
  const first = list.goTo(0);
  if (shown.length === 1) first?.querySelector("summary")?.click();
  count.value = `${shown.length.toLocaleString()} of ${allFrames.length.toLocaleString()} frames`;
}

function drawTimes() {
  /** @param {"th" | "td"} tag @param {string[]} cells */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = timings.map(([stage, calls, ...times]) =>
    row("td", [stage, calls.toLocaleString(), ...times.map((us) => (us / 1000).toFixed(3))]),
  );
  const caption = element("caption", "", "Each call of a handler, without its wait for forward.");
  const head = row("th", ["Middleware", "Calls", "Median, ms", "Longest, ms"]);
  list.show([], drawLink);
  main.append(element("table", "", caption, head, ...rows));
}

/** @param {Partial<State>} changes */
function go(changes) {
  const { view, search } = currentState();
  if (!view && !search) amend({ at: `${list.top()}` });
  history.pushState(null, "", address(changes));
  draw();
}

/** @param {1 | -1} direction */
function stepTurn(direction) {
  const top = list.top();
  const turns = shownEntries(currentState()).filter((index) => entryAt(index).kind === "turn");
  const next = direction > 0 ? turns.find((i) => i > top) : turns.findLast((i) => i < top);
  if (next !== undefined) list.goTo(next);
  main.focus();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || target instanceof HTMLSelectElement) return;
  if (key === "Enter" && target === control("search"))
    showHit(currentHit + (event.shiftKey ? -1 : 1));
  else if (key === "Escape") main.focus();
  else if (target === control("search")) return;
  else if (key === "Tab" && !event.shiftKey && target === main) {
    // Left to itself, the browser starts at the first row that is drawn, far above the view.
    const { top } = main.getBoundingClientRect();
    const stops = [...main.querySelectorAll("a, summary")];
    const first = stops.find((stop) => stop.getBoundingClientRect().top >= top);
    if (!(first instanceof HTMLElement)) return;
    first.focus();
  } else if (key === "/") control("search").select();
  else if (key === "n" || key === "N") showHit(currentHit + (key === "n" ? 1 : -1));
  else if ((key === "j" || key === "k") && !currentState().view) stepTurn(key === "j" ? 1 : -1);
  else if (key === "Home" || key === "End") {
    const focused = control("outline").contains(document.activeElement) ? outline : list;
    if (key === "Home") focused.goTo(0);
    else focused.goToEnd();
    if (focused === list) main.focus();
  } else return;
  event.preventDefault();
}

const names = new Set(entries.flatMap(({ badges = [] }) => badges.map(([name]) => name)));
for (const frame of allFrames) for (const [name] of frame[6]) names.add(name);
for (const name of [...names].sort()) control("by").append(new Option(spelledOut(name), name));

for (const id of FILTERS) {
  control(id).addEventListener("input", () => {
    const changes = { [id]: control(id).value, at: "" };
    // A search is one step for Back, however many keys it took.
    if (id !== "search" || !currentState().search) return go(changes);
    amend(changes);
    draw();
  });
}
for (const button of viewButtons) {
  button.addEventListener("click", () => {
    go({ view: button.getAttribute("data-view") ?? "", of: "" });
    main.focus();
  });
}
contents.addEventListener("click", () => {
  contents.ariaExpanded = `${contents.ariaExpanded !== "true"}`;
});
control("outline").addEventListener("click", (event) => {
  // A link to the present address causes no `hashchange`.
  if (event.target instanceof HTMLAnchorElement && event.target.href === location.href) draw();
});
addEventListener("hashchange", () => {
  draw();
  main.focus();
});
addEventListener("keydown", onKey);
draw();
main.focus();
