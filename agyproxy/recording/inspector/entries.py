"""The page's data, in the shapes that `assets/data.js` describes."""

from collections.abc import Iterator, Sequence
from typing import Any

from agyproxy.acp.parts import dig
from agyproxy.recording.inspector.conversation import Item, Session, Turn, sessions_of
from agyproxy.recording.inspector.marks import Piece, as_text, changed_members, marked, text_of
from agyproxy.recording.inspector.messages import PROMPT, Message, Step, decode
from agyproxy.recording.inspector.tools import answered_by, describe_call, listed, members
from agyproxy.recording.inspector.trace import TracedRun

Entry = dict[str, Any]

_TITLE_LENGTH = 80
_TEXT_TITLES = {"prompt": "You", "reply": "Reply", "thought": "Thought", "notice": "Notice"}


def conversation(runs: Sequence[TracedRun]) -> Iterator[Entry]:
    """Headings for runs, sessions and turns, each followed by what it holds."""
    offset = 0
    for number, run in enumerate(runs, 1):
        version = f"agyproxy {as_text(run.header.get('agyproxy'))}"
        started = as_text(run.header.get("started"))
        yield {"kind": "run", "title": f"Run {number}", "started": started, "notes": [version]}
        for session in sessions_of(run):
            yield from _session(session, offset)
        offset += len(run.messages)


def _session(session: Session, offset: int) -> Iterator[Entry]:
    title = session.title or next(filter(None, map(_opening, session.turns)), "")
    title = title or ("Session without a prompt" if session.id else "Outside any session")
    yield {
        "kind": "session",
        "title": title,
        "notes": [*filter(None, [session.folder, session.id])],
    }
    number = 0
    for turn in session.turns:
        number += bool(turn.prompt)
        entries = [_entry(item, offset) for item in turn.items]
        yield _heading(turn, number, entries)
        yield from entries


def _opening(turn: Turn) -> str:
    prompts = (item.messages[0] for item in turn.items if item.kind == "prompt")
    words = next((text_of(prompt.first()) for prompt in prompts), "")
    return " ".join(words[: 2 * _TITLE_LENGTH].split())[:_TITLE_LENGTH]


def _heading(turn: Turn, number: int, entries: Sequence[Entry]) -> Entry:
    broke = any(e.get("problem") for e in entries if e["kind"] != "tool")
    heading = {"kind": "turn", "opening": _opening(turn), "problem": broke}
    if not turn.prompt:
        return heading | {"title": "History" if heading["opening"] else "Between turns"}
    answer = turn.prompt.answer
    if not (answer and answer.sent):
        return heading | {"title": f"Turn {number}", "notes": ["never answered"], "problem": True}
    outcome = as_text(dig(answer.last()[0], "result", "stopReason")) or "failed"
    notes = [outcome, f"{answer.time - turn.prompt.time:.1f} s"]
    return heading | {"title": f"Turn {number}", "notes": notes}


def _entry(item: Item, offset: int) -> Entry:
    first = item.messages[0]
    answers = [each.answer for each in item.messages if each.answer and item.kind != "prompt"]
    messages = sorted([*item.messages, *answers], key=lambda each: each.index)
    entry = {
        "kind": item.kind,
        "frames": [offset + each.index for each in messages],
        "badges": list(dict.fromkeys(step[:2] for each in messages for step in each.steps)),
    }
    if item.kind == "tool":
        return entry | describe_call(item.messages)
    if item.kind in _TEXT_TITLES:
        return entry | _text(item)
    return entry | _describe(item.kind, first)


def _text(item: Item) -> Entry:
    first = item.messages[0]
    pieces, holders = marked(item.messages)
    removers = {piece.removed_by for piece in pieces}
    for each in item.messages:
        # A middleware that buffers text seems to drop a chunk, and to enlarge a later one.
        if each.steps and each.steps[-1].verb == "dropped" and each.steps[-1].by not in removers:
            each.steps = (*each.steps[:-1], Step(each.steps[-1].by, "held"))
    badges = [(name, "changed") for piece in pieces for name in piece[1:] if name]
    title, notes = _TEXT_TITLES[item.kind], []
    if all(each.sender == first.sender and each.made for each in item.messages):
        badges = [(by, "added" if by == first.sender else verb) for by, verb in badges]
        title = f"Prompt added by {first.sender}" if item.kind == "prompt" else title
    badges += [(name, "held") for name in holders]
    badges += [(step.by, step.verb) for step in first.steps if step.verb == "answered"]
    if not any(each.sent for each in item.messages):
        notes.append(f"never reached the {first.toward}")
    return {"title": title, "text": pieces, "badges": list(dict.fromkeys(badges)), "notes": notes}


def _describe(kind: str, message: Message) -> Entry:
    frame = message.last()[0]
    params = frame.get("params")
    match kind:
        case "answer":
            return _answer(message)
        case "exception":
            where = f" in {frame['handler']}" if frame.get("handler") else ""
            return {
                "title": f"{message.sender} raised {frame['error']}{where}",
                "parts": _parts(Stack=_lines(frame.get("stack"))),
                "badges": [(message.sender, "failed")],
                "problem": True,
            }
        case "exit":
            reason, status = frame.get("stopped_because"), frame["status"]
            how = f"by signal {-status}" if status and status < 0 else f"with status {status}"
            return {
                "title": f"The agent was stopped: {reason}"
                if reason
                else f"The agent exited {how}",
                "parts": _parts(Log=_lines(frame.get("log"))),
                "problem": not reason,
            }
        case "plan":
            steps = listed(dig(params, "update", "entries"))
            lines = [f"[{dig(each, 'status')}] {dig(each, 'content')}" for each in steps]
            return {"title": "Plan", "text": [Piece(_lines(lines))]}
        case "form":
            fields = dig(params, "requestedSchema", "properties") or dig(params, "url")
            said = "Never answered"
            if answer := message.answer:
                result = answer.first().get("result")
                action = as_text(dig(result, "action") or dig(answer.first(), "error", "message"))
                said = (
                    f"{action}, answered {answered_by(answer)}\n{members(dig(result, 'content'))}"
                )
            return {
                "title": "Form",
                "text": [Piece(as_text(dig(params, "message")))],
                "parts": _parts(Fields=members(fields), Answer=said.strip()),
            }
    values = [dig(params, key) for key in ("configId", "value", "modeId", "modelId", "path")]
    return {
        "title": " ".join([message.label, *filter(None, map(as_text, values))]),
        "notes": [f"from the {message.sender}"] * (not message.steps or not message.made),
        "parts": _parts(Written=as_text(dig(params, "content"))),
    }


def _answer(message: Message) -> Entry:
    def outcome(frame: dict[str, Any]) -> str:
        return as_text(dig(frame, "result", "stopReason")) or "error"

    first, last = message.first(), message.last()[0]
    error = last.get("error")
    title = f"Ended: {outcome(last)}"
    if error:
        method = message.request.label if message.request else "A request"
        title = "The turn failed" if method == PROMPT else f"{method} failed"
    notes = [] if message.sent else ["never reached the editor"]
    if outcome(first) != outcome(last):
        notes.append(f"the {message.sender} said {outcome(first)}")
    return {
        "title": title if message.sent else f"The agent answered {outcome(last)}",
        "text": [Piece(as_text(dig(error, "message")))] if error else [],
        "notes": notes,
        "problem": bool(message.sent) and outcome(last) not in ("end_turn", "cancelled"),
    }


def _parts(**parts: str) -> list[tuple[str, str]]:
    return [(name, text) for name, text in parts.items() if text]


def _lines(value: object) -> str:
    return "\n".join(map(as_text, listed(value)))


def frames(runs: Sequence[TracedRun]) -> Iterator[list[object]]:
    for number, run in enumerate(runs, 1):
        for message in run.messages:
            label = message.label + (f" of {message.request.label}" if message.request else "")
            toward = message.toward if message.sent else ""
            steps = list(map(_step, message.steps))
            if message.named:
                by, id = message.named
                steps.append([by, "named", [("messageId", [Piece(id, by)])], []])
            text = message.frame.decode()
            yield [number, message.time, message.sender, toward, label, text, steps]


def _step(step: Step) -> list[object]:
    changes = []
    if len(step.after) == 1:
        changes = list(changed_members(decode(step.before), decode(step.after[0]), step.by))
    return [step.by, step.verb, changes, [each.decode() for each in step.after]]
