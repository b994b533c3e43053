"""An agent that names itself as the kernel does, and is much faster than whatever is in front."""

import json
import os
import sys
import uuid

MARKDOWN = """## The plan

I changed **three files** so that `parse_config()` no longer reads `$HOME` twice. The cost is
$O(n)$ in the number of keys, and it stays under $5 a month if `n < 100`. See
[the guide](docs/guide.md) for more.

1. Move the loader into `config/loader.py`.
2. Keep `Arc<Context>` as it is, since the callers depend on it.

```python
def parse_config(path: str) -> dict[str, int]:
    return {key: int(value) for key, value in read(path) if len(key) < 64}
```

> The tests pass, and nothing else in the package had to change for this to work.

"""
CHUNKS = [MARKDOWN[start : start + 24] for start in range(0, len(MARKDOWN), 24)]
HANDSHAKE = {
    "protocolVersion": 1,
    "agentInfo": {"name": "antigravity-acp", "title": "Google Antigravity", "version": "1.5.0"},
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"image": True},
        "mcpCapabilities": {"http": True, "sse": True},
        "sessionCapabilities": {"list": {}, "resume": {}},
        "_meta": {"antigravity": {"systemPrompt": {"append": True}}},
    },
}
MODES = [{"id": id, "name": id} for id in ("default", "auto_edit", "yolo")]


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}, separators=(",", ":")).encode() + b"\n"


def update(session, kind, /, **members):
    params = {"sessionId": session, "update": {**members, "sessionUpdate": kind}}
    return line(method="session/update", params=params)


def say(session, text):
    return update(session, "agent_message_chunk", content={"text": text, "type": "text"})


def command(session, number):
    arguments = {"command_line": f"make {number}", "working_dir": "/work"}
    call = {"title": f"make {number}", "kind": "execute", "status": "in_progress"}
    return update(session, "tool_call", toolCallId=f"call-{number}", rawInput=arguments, **call)


def progress(session, number, **members):
    return update(session, "tool_call_update", toolCallId=f"call-{number}", **members)


def turn(session, order, write):
    match order.split():
        case ["stream", count]:
            page = b"".join(say(session, chunk) for chunk in CHUNKS)
            for _ in range(int(count) // len(CHUNKS)):
                write(page)
        case ["tools", count]:
            started = update(
                session,
                "tool_call",
                toolCallId="call-NUMBER",
                title="echo NUMBER",
                kind="execute",
                status="in_progress",
                rawInput={"command_line": "echo NUMBER", "working_dir": "/work"},
            )
            output = {"commandLine": "echo NUMBER", "exitCode": 0, "combinedOutput": "NUMBER\r\n"}
            ended = update(
                session,
                "tool_call_update",
                toolCallId="call-NUMBER",
                status="completed",
                rawOutput=output,
            )
            for number in range(int(count)):
                write((started + ended).replace(b"NUMBER", b"%d" % number))
            write(say(session, "Done."))
        case ["background", count]:
            for number in range(int(count)):
                write(command(session, number))
                write(say(session, "Started. "))
            for number in range(int(count)):
                write(progress(session, number, status="completed", rawOutput={"exitCode": 0}))
            write(say(session, "Done."))
        case ["output", count]:
            write(command(session, 0))
            so_far = ""
            for number in range(int(count)):
                so_far += f"{number:98}\r\n"
                write(progress(session, 0, rawOutput={"combinedOutput": so_far}))
            write(progress(session, 0, status="completed"))
            write(say(session, "Done."))
        case _:
            write(say(session, "Hello **there**."))


def main():
    output = open(1, "wb", buffering=2**16)  # noqa: SIM115
    for raw in sys.stdin.buffer:
        request = json.loads(raw)
        method, params, result = request.get("method"), request.get("params"), {}
        if method == "initialize":
            result = HANDSHAKE
        elif method == "session/new":
            modes = {"currentModeId": "yolo", "availableModes": MODES}
            result = {"sessionId": str(uuid.uuid4()), "modes": modes}
            output.write(update(result["sessionId"], "usage_update", used=0, size=1048576))
        elif method == "session/list":
            names = [name for name in os.listdir(os.environ["CONVERSATIONS"]) if name[-3:] == ".db"]
            result = {"sessions": [{"sessionId": name[:-3], "cwd": "/work"} for name in names]}
        elif method == "session/prompt":
            turn(params["sessionId"], params["prompt"][0]["text"], output.write)
            output.write(update(params["sessionId"], "usage_update", used=1, size=1048576))
            result = {"stopReason": "end_turn", "usage": {"totalTokens": 1}}
        if "id" in request:
            output.write(line(id=request["id"], result=result))
        output.flush()


if __name__ == "__main__":
    main()
