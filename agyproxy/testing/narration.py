"""What an editor received, as a person would tell it."""

import re
from collections.abc import Sequence

from agyproxy.acp.editor_end import MARK
from agyproxy.testing.peer import Frame

_SPEAKERS = {
    "agent_message_chunk": "agent",
    "agent_thought_chunk": "thought",
    "user_message_chunk": "user",
}


def transcript(received: Sequence[Frame], sent: Sequence[Frame]) -> list[str]:
    """A line for each event, in the form "label: text". Runs of text are joined."""
    methods = {frame["id"]: frame["method"] for frame in sent if {"id", "method"} <= frame.keys()}
    titles: dict[str, str] = {}
    events: list[tuple[str, str]] = []
    for frame in received:
        event = _event(frame, methods, titles)
        if event and events and event[0] == events[-1][0] and event[0] in ("agent", "thought"):
            events[-1] = (event[0], events[-1][1] + event[1])
        elif event:
            events.append(event)
    return [f"{label}: " + re.sub(r"\s*\n\s*", " ⏎ ", text.strip()) for label, text in events]


def _event(
    frame: Frame, methods: dict[object, str], titles: dict[str, str]
) -> tuple[str, str] | None:
    match frame:
        case {"method": "session/update", "params": {"update": update}}:
            return _update(update, titles)
        case {"method": "session/request_permission", "params": params}:
            choices = " / ".join(option["name"] for option in params["options"])
            return "asks", f"{params['toolCall'].get('title', '')} [{choices}]"
        case {"method": "$/cancel_request"}:
            return "asks", "(withdrawn)"
        case {"method": method}:
            return "request", method
        case {"error": {"message": message, "data": {"details": details}}}:
            return "error", message if details in message else f"{message}: {details}"
        case {"error": {"message": message}}:
            return "error", message
        case {"result": {"stopReason": reason}}:
            return "turn ends", reason
        case {"id": id} if methods.get(id) != "initialize":
            return "answer", methods.get(id, "")
    return None


def _update(update: Frame, titles: dict[str, str]) -> tuple[str, str] | None:
    match update:
        case {"sessionUpdate": kind, "content": {"text": text}} if kind in _SPEAKERS:
            if text.lstrip().startswith(MARK):
                return "agyproxy", text.strip().removeprefix(MARK).replace("\n> ", "\n")
            return _SPEAKERS[kind], text
        case {"toolCallId": id}:
            titles[id] = str(update.get("title") or titles.get(id, id))
            return "tool", f"{titles[id]} ({update.get('status', 'updated')})"
        case {"sessionUpdate": "plan", "entries": entries}:
            return "plan", "; ".join(f"{each['content']} ({each['status']})" for each in entries)
        case {"availableCommands": commands}:
            return "commands", " ".join(f"/{command['name']}" for command in commands)
        case {"sessionUpdate": "usage_update"}:
            return None
    return "update", str(update.get("sessionUpdate"))
