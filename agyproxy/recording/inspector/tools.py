"""A tool call's messages as one thing: its input, dialogs, output and diffs."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

from agyproxy.acp.parts import dig
from agyproxy.recording.file import Event
from agyproxy.recording.inspector.diff import aligned
from agyproxy.recording.inspector.marks import as_text, block_text
from agyproxy.recording.inspector.messages import Message

PERMISSION = "session/request_permission"
_CONTEXT_LINES = 3
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_OUTPUT_MEMBERS = ("combinedOutput", "formatted_output", "output")


def call_in(frame: Event) -> Event:
    call = dig(frame, "params", "update") or dig(frame, "params", "toolCall")
    return call if isinstance(call, dict) else {}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def describe_call(messages: Sequence[Message]) -> dict[str, Any]:
    """The call as the editor had it in the end, or as the agent had it if it was hidden."""
    shown = [each for each in messages if each.sent]
    call: Event = {}
    diffs: dict[str, list[Event]] = {}
    printed, exit_code = [], None
    for message in shown or messages:
        for update in map(call_in, message.last()):
            if message.label == PERMISSION:
                call = update | call
            else:
                call |= {key: value for key, value in update.items() if value is not None}
            # A later update may replace the content, but the diff is still what the tool did.
            edits = [each for each in listed(update.get("content")) if dig(each, "type") == "diff"]
            diffs |= {
                str(each.get("path")): [e for e in edits if e.get("path") == each.get("path")]
                for each in edits
            }
            for member in ("terminal_output", "terminal_output_delta"):
                printed.append(as_text(dig(update, "_meta", member, "data")))
            if (ended := dig(update, "_meta", "terminal_exit")) is not None:
                exit_code = dig(ended, "exit_code")
    raw = call.get("rawOutput")
    exit_code = dig(raw, "exitCode") if exit_code is None else exit_code
    said = "\n".join(
        filter(None, (block_text(dig(c, "content")) for c in listed(call.get("content"))))
    )
    known = next((dig(raw, k) for k in _OUTPUT_MEMBERS if dig(raw, k) is not None), None)
    output = "".join(printed) or as_text(known) or said or members(raw if known is None else None)
    given = call.get("rawInput")
    results = {as_text(edit.get("newText")) for edits in diffs.values() for edit in edits}
    if isinstance(given, dict):
        given = {key: value for key, value in given.items() if as_text(value) not in results}
    parts = [("Input", members(given))]
    parts += [("Permission", _permission(each)) for each in messages if each.label == PERMISSION]
    parts += [
        ("Written", _written(each, results)) for each in messages if each.label.startswith("fs/")
    ]
    parts.append(("Output", _COLOURS.sub("", output).replace("\r\n", "\n").rstrip()))
    status = as_text(call.get("status")) or "pending"
    notes = [status.replace("_", " "), f"exit code {exit_code}" if exit_code else ""]
    return {
        "title": as_text(call.get("title") or call.get("toolCallId")),
        "notes": [*filter(None, notes), *([] if shown else ["never reached the editor"])],
        "problem": status == "failed" or bool(exit_code),
        "parts": [part for part in parts if part[1]],
        "diffs": [
            (path, list(line_diff(as_text(edit.get("oldText")), as_text(edit.get("newText")))))
            for path, edits in diffs.items()
            for edit in edits
        ],
    }


def members(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}: {as_text(each)}" for key, each in value.items())
    return as_text(value)


def answered_by(answer: Message) -> str:
    return "in the editor" if answer.sender == "editor" else f"by {answer.sender}"


def _written(request: Message, in_diffs: Container[str]) -> str:
    params = request.last()[0].get("params")
    error = request.answer and dig(request.answer.last()[0], "error", "message")
    refused = f" (refused: {error})" if error else ""
    text = as_text(dig(params, "content"))
    return f"{dig(params, 'path')}{refused}" + ("" if text in in_diffs else f"\n{text}")


def _permission(request: Message) -> str:
    options = listed(dig(request.last()[0], "params", "options"))
    names = {as_text(dig(each, "optionId")): as_text(dig(each, "name")) for each in options}
    offered = f"Offered: {', '.join(names.values())}"
    if not request.answer:
        return f"Never answered\n{offered}"

    def choice(frame: Event) -> str:
        outcome = dig(frame, "result", "outcome")
        chosen = as_text(dig(outcome, "optionId") or dig(outcome, "outcome"))
        return names.get(chosen, chosen) or as_text(dig(frame, "error", "message"))

    given, passed = choice(request.answer.first()), choice(request.answer.last()[0])
    instead = f"; the agent was told: {passed}" if passed != given else ""
    return f"{given}, answered {answered_by(request.answer)}{instead}\n{offered}"


def line_diff(old: str, new: str) -> Iterator[str]:
    """Lines that start with a space, `-` or `+`, and `…` where equal ones are left out."""
    pairs = list(aligned(old.splitlines(keepends=True), new.splitlines(keepends=True)))
    for index, (a, b) in enumerate(pairs):
        if a != b:
            lines = [*("-" + line for line in a), *("+" + line for line in b)]
        else:
            lines = [" " + line for line in a]
            if len(lines) > 2 * _CONTEXT_LINES + 1:
                after_change = lines[:_CONTEXT_LINES] if index else []
                before_change = lines[-_CONTEXT_LINES:] if index + 1 < len(pairs) else []
                lines = [*after_change, "…", *before_change]
        yield from (line.rstrip("\r\n") for line in lines)
