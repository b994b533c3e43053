"""The replay of `session/load` as recorded from kernel 1.5.0, with its gaps.

There are no thoughts, and a call that has no error counts as completed, even a cancelled one.
This shares no code with the reader that it is used to test.
"""

import contextlib
import json

import apsw
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

KINDS = {
    "run_command": "execute",
    "view_file": "read",
    "create_file": "edit",
    "edit_file": "edit",
    "client_create_file": "edit",
    "client_edit_file": "edit",
}


def chunk(kind, text):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def command_output(line, cwd, output, exit_code=None):
    codes = {} if exit_code is None else {"exitCode": exit_code, "exit_code": exit_code}
    texts = {"combinedOutput": output, "formatted_output": output}
    return {"commandLine": line, "workingDir": cwd, **codes, **texts}


def replay(path):
    with contextlib.closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as database:
        database.set_busy_timeout(2000)
        if not database.table_exists(None, "steps"):
            return
        rows = database.execute("SELECT step_type, status, step_payload FROM steps ORDER BY idx")
        for kind, status, step in rows:
            if kind == 14:
                yield chunk("user_message_chunk", _text(step, 19, 2))
            elif kind == 15 and (text := _text(step, 20, 1)):
                yield chunk("agent_message_chunk", text)
            elif _text(step, 5, 4, 1):
                yield from _call(step, status)


def _call(step, status):
    call_id, name, arguments = (_text(step, 5, 4, number) for number in (1, 2, 3))
    yield {
        "sessionUpdate": "tool_call",
        "toolCallId": call_id,
        "title": json.loads(arguments).get("CommandLine", f"Running {name}"),
        "kind": KINDS.get(name, "other"),
        "status": "completed",
        "rawInput": arguments,
    }
    output = ""
    if status == 7:
        output = _text(step, 31, 2) or _text(step, 24, 3, 2)
    elif name == "run_command":
        texts = _text(step, 28, 23), _text(step, 28, 2), _text(step, 28, 21, 1)
        output = command_output(*texts, (_field(step, 28, 6) or 0) if status == 3 else None)
    yield {
        "sessionUpdate": "tool_call_update",
        "toolCallId": call_id,
        "status": "failed" if status == 7 else "completed",
        "rawOutput": output,
    }


def _field(data, *path):
    for number in path:
        message = Empty.FromString(data)
        data = next((f.data for f in UnknownFieldSet(message) if f.field_number == number), b"")
    return data


def _text(data, *path):
    return _field(data, *path).decode()
