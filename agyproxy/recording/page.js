"use strict";
// Recorded text reaches the document only as text nodes. Only the rows in view exist in it.

const ROW_HEIGHT = 26;
const LONGEST_SHOWN = 200_000;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const rows = data.rows.map(
  ([run, time, sender, toward, label, summary, frame, session, turn, problem, steps]) =>
    ({ run, time, sender, toward, label, summary, frame, session, turn, problem, steps, text: "" }),
);
const sessionNumbers = new Map();
let scope = {};
let shown = rows;
let chosen = rows.find((row) => row.steps.length) ?? rows[0];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function duration(seconds) {
  if (seconds < 0.001) return `${Math.round(seconds * 1e6)} µs`;
  return seconds < 1 ? `${(seconds * 1e3).toFixed(1)} ms` : `${seconds.toFixed(1)} s`;
}

const badge = ([name, verb]) => element("span", `badge ${verb}`, `${verb} by ${name}`);
const route = (row) => (row.toward ? `${row.sender} → ${row.toward}` : row.sender);

function place(row) {
  const session = row.session ? `#${sessionNumbers.get(row.session)}` : "";
  return row.turn ? `${session} turn ${row.turn}` : session;
}

function drawRows() {
  const { scrollTop, clientHeight } = byId("timeline");
  const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - 10);
  const visible = shown.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 20);
  const nodes = visible.map((row, index) => {
    const node = element(
      "div",
      "row",
      element("span", "dim", `${row.time.toFixed(3)} s`),
      element("span", "dim", (data.runs.length > 1 ? `run ${row.run} ` : "") + place(row)),
      element("span", { agent: "editor", editor: "agent" }[row.toward] ?? "dim", route(row)),
      element("span", row.problem ? "problem" : "", row.label),
      element("span", row.problem ? "problem" : "", row.summary),
      element("span", "", ...row.steps.map(badge)),
    );
    node.classList.toggle("opens", row.label === "session/prompt" && row.sender === "editor");
    node.classList.toggle("chosen", row === chosen);
    node.style.top = `${(first + index) * ROW_HEIGHT}px`;
    node.onclick = () => choose(row);
    return node;
  });
  if (!shown.length) nodes.push(element("div", "empty dim", "No message matches."));
  byId("rows").replaceChildren(...nodes);
}

// Members in one order, so that before and after line up.
function sorted(key, value) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}

function linesOf(frames) {
  const pretty = (frame) => {
    try {
      return JSON.stringify(JSON.parse(frame), sorted, 2);
    } catch {
      return frame; // It holds a NaN.
    }
  };
  const text = frames.map(pretty).join("\n");
  const more = text.length - LONGEST_SHOWN;
  return (more > 0 ? `${text.slice(0, LONGEST_SHOWN)}\n… ${more} more characters` : text).split("\n");
}

// Marks the lines that `others` lacks, and folds what is far from them.
function side(lines, others, tag) {
  const bare = (line) => line.replace(/,$/, "");
  const spare = new Map();
  for (const line of others.map(bare)) spare.set(line, (spare.get(line) ?? 0) + 1);
  const differs = lines.map(bare).map((line) => {
    spare.set(line, (spare.get(line) ?? 0) - 1);
    return spare.get(line) < 0;
  });
  const parting = lines.findIndex((line, index) => line !== others[index]);
  const node = element("pre", "");
  let folded = false;
  lines.forEach((line, index) => {
    const around = differs.slice(Math.max(0, index - 3), index + 4);
    const near = Math.abs(index - parting) <= 3 || around.includes(true);
    if (differs[index]) node.append(element(tag, "", line));
    else if (near) node.append(`${line}\n`);
    else if (!folded) node.append(element("span", "dim", "⋯\n"));
    folded = !near;
  });
  return node;
}

function choose(row) {
  chosen = row;
  drawRows();
  const detail = byId("detail");
  detail.replaceChildren();
  detail.scrollTop = 0;
  if (!row) return;
  const where = [route(row), row.session && `session ${row.session}`, `run of ${data.runs[row.run - 1].started}`];
  detail.append(element("h2", "", `${row.label} `, element("span", "dim", where.filter(Boolean).join(" · "))));
  for (const step of row.steps) {
    detail.append(element("h3", "", badge(step)));
    if (step[1] !== "changed") continue;
    const [before, after] = [linesOf([step[2]]), linesOf(step[3])];
    const headings = ["Before", "After"].map((text) => element("span", "dim", text));
    detail.append(element("div", "sides", ...headings, side(before, after, "del"), side(after, before, "ins")));
  }
  if (row.steps.some((step) => step[1] === "changed")) detail.append(element("h3", "", "As it began"));
  detail.append(element("pre", "", row.frame ? linesOf([row.frame]).join("\n") : row.summary));
}

function filter() {
  const [search, show, label, name] = ["search", "show", "label", "middleware"].map((id) => byId(id).value);
  const typed = search.toLowerCase();
  const escaped = JSON.stringify(typed).slice(1, -1);
  const found = (row) => {
    row.text ||= [row.label, row.summary, row.frame, ...row.steps.flat(2)].join("\n").toLowerCase();
    return row.text.includes(typed) || (escaped !== typed && row.text.includes(escaped));
  };
  const kept = { "": () => true, touched: (row) => row.steps.length, problems: (row) => row.problem }[show];
  shown = rows.filter(
    (row) =>
      (!scope.session || row.session === scope.session) &&
      (!scope.turn || row.turn === scope.turn) &&
      (kept ? kept(row) : row.toward === show) &&
      (!label || row.label === label) &&
      (!name || row.sender === name || row.steps.some((step) => step[0] === name)) &&
      (!typed || found(row)),
  );
  const count = (some) => some.filter((row) => row.frame).length.toLocaleString("en");
  byId("count").value = `${count(shown)} of ${count(rows)}`;
  byId("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
  choose(shown.includes(chosen) ? chosen : shown[0]);
  byId("timeline").scrollTop = 0;
  reveal();
}

function reveal() {
  const timeline = byId("timeline");
  const top = shown.indexOf(chosen) * ROW_HEIGHT;
  const least = top + ROW_HEIGHT - timeline.clientHeight;
  timeline.scrollTop = Math.min(Math.max(timeline.scrollTop, least), top);
  drawRows();
}

function scopeButton(className, text, note, target) {
  const button = element("button", className, element("span", "", text), note);
  button.title = text;
  button.onclick = () => {
    document.querySelector("nav .chosen").classList.remove("chosen");
    button.classList.add("chosen");
    scope = target;
    filter();
  };
  return button;
}

function drawSessions() {
  byId("sessions").append(scopeButton("session chosen", "Everything", element("span", ""), {}));
  const groups = new Map();
  for (const { session } of rows) {
    if (!session || groups.has(session)) continue;
    sessionNumbers.set(session, groups.size + 1);
    const title = `#${groups.size + 1} ${session}`;
    groups.set(session, element("div", "", scopeButton("session", title, element("span", ""), { session })));
    byId("sessions").append(groups.get(session));
  }
  for (const { session, number, prompt, outcome, seconds } of data.turns) {
    const said = [outcome !== "end_turn" && outcome, seconds !== null && duration(seconds)];
    const style = ["error", "unanswered"].includes(outcome) ? "problem" : "dim";
    const note = element("span", style, said.filter(Boolean).join(", "));
    groups.get(session).append(scopeButton("turn", `${number}. ${prompt}`, note, { session, turn: number }));
  }
}

function fillMenu(id, values) {
  for (const value of [...new Set(values)].sort()) byId(id).append(new Option(value, value));
}

for (const [name, count, median, most] of data.timings) {
  const cells = [name, count.toLocaleString("en"), duration(median / 1e6), duration(most / 1e6)];
  byId("timings").append(element("tr", "", ...cells.map((text) => element("td", "", text))));
}
drawSessions();
fillMenu("label", rows.map((row) => row.label));
fillMenu("middleware", rows.flatMap((row) => (row.label === "fault" ? [row.sender] : row.steps.map((step) => step[0]))));
document.querySelector("header").oninput = filter;
byId("timeline").onscroll = window.onresize = drawRows;
document.onkeydown = (event) => {
  if (event.target.matches("input, select")) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/") byId("search").focus();
  else if (step) {
    choose(shown[shown.indexOf(chosen) + step] ?? chosen);
    reveal();
  } else return;
  event.preventDefault();
};
filter();
