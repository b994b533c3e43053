"""The history that `session/load` sends, with its flaws."""

import json
from collections.abc import Collection, Iterator

from ._files import shown_change
from ._pipes import Json
from ._steps import Status
from ._tools import command_output

_Update = tuple[str, Json]


def replay(steps: list[Json], omit: Collection[str]) -> Iterator[_Update]:
    for step in steps:
        reply = step.get("reply", {})
        texts = {
            "user_message_chunk": step.get("user", {}).get("text"),
            "agent_thought_chunk": "thoughts" not in omit and reply.get("thought"),
            "agent_message_chunk": "messages" not in omit and reply.get("text"),
        }
        for kind, text in texts.items():
            if text:
                yield kind, {"content": {"text": text, "type": "text"}}
        if "call" in step["metadata"] and "tools" not in omit:
            yield from _tool(step, step["metadata"]["call"])


def _tool(step: Json, call: Json) -> Iterator[_Update]:
    """Every call starts as completed, and a cancelled one stays so."""
    name, raw_input = call.get("name", ""), call.get("arguments", "{}")
    arguments = json.loads(raw_input)
    shown: Json = {"title": f"Running {name}", "kind": "other"}
    output: Json | str = ""
    if name == "run_command":
        shown = {"title": arguments.get("CommandLine"), "kind": "execute"}
        output = command_output(step.get("command", {}))
        if step["status"] != Status.DONE:
            output = {key: output[key] for key in ("commandLine", "workingDir")}
    elif name.endswith("view_file"):
        path = arguments.get("AbsolutePath") or arguments.get("absolute_path")
        shown |= {"kind": "read", "locations": [{"path": path}]}
    elif "TargetFile" in arguments:
        shown |= {"kind": "edit", **shown_change(arguments)}
    elif "target_file" in arguments:
        shown |= {"kind": "edit", "locations": [{"path": arguments["target_file"]}]}
    about = {"toolCallId": call.get("id"), "status": "completed"}
    yield "tool_call", {**about, **shown, "rawInput": raw_input}
    if step["status"] == Status.ERROR:
        about["status"], output = "failed", step.get("failure", {}).get("message", "")
    yield "tool_call_update", {**about, "rawOutput": output}
