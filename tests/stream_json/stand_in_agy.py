"""A stand-in for `agy`'s headless mode. The first word of a prompt says what it does.

Each start and each prompt is logged to $STAND_IN_LOG. With $STAND_IN_PLAY it prints a recording.
"""

import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

MODELS = """\
flash-low\tFlash (Low)
flash-high\tFlash (High)
pro-high\tPro (High)
sonnet\tSonnet (Thinking)"""
RUNTIME = Path(os.environ["HOME"], ".gemini/antigravity-cli")
USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}


def note(**entry):
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        print(json.dumps(entry), file=log)


def emit(event, **body):
    print(json.dumps({"event": event, event: body}), flush=True)


def play(file):
    """Up to `init` at once, then up to each `result` for each line of input."""
    lines, waiting = Path(file).read_text().splitlines(), False
    for line in lines:
        if waiting and not sys.stdin.readline():
            return
        if '"interrupted"' in line:
            signal.sigwait([signal.SIGINT])
        print(line, flush=True)
        waiting = json.loads(line)["event"] in ("init", "result")
        if '"status":"ERROR"' in line:
            sys.exit(1)
    sys.stdin.read()


def converse(flags):
    conversation = flags.get("--conversation")
    if not (conversation and (RUNTIME / "conversations" / conversation).exists()):
        conversation = str(uuid.uuid4())
    skips = "--dangerously-skip-permissions" in flags or "STAND_IN_APPROVES" in os.environ
    init = {"permission_mode": "always-proceed" if skips else "request-review"}
    print(json.dumps({"event": "init", "conversation_id": conversation, "init": init}), flush=True)
    file = RUNTIME / "conversations" / conversation

    def step(step_type, state="DONE", **more):
        emit(
            "step_update", step_index=file.stat().st_size, state=state, step_type=step_type, **more
        )

    for line in sys.stdin:
        text = json.loads(line)["message"]["content"]
        note(prompt=text)
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as history:
            history.write(".")
        step("user_input")
        word, _, rest = text.partition(" ")
        if word == "tool":
            name, _, parameters = rest.partition(" ")
            info = {"parameters": json.loads(parameters or "{}")}
            step("tool", "ACTIVE", tool_name=name, tool_info=info)
            step("tool", tool_name=name, tool_info=info | {"output": "ok"})
        elif word in ("hang", "deaf"):
            child = subprocess.Popen(["sleep", "60"], start_new_session=True)
            note(child=child.pid)
            step("tool", "ACTIVE", tool_name="run_command")
            signal.sigwait([signal.SIGINT if word == "hang" else signal.SIGUSR1])
            emit("result", status="ERROR", error="interrupted")
            sys.exit(1)
        elif word == "fail":
            emit("result", status="ERROR", error=rest)
            sys.exit('AGY_ERROR: {"error_code":503}')
        elif word == "crash":
            sys.exit("panic: out of luck")
        step("agent_response", text_delta=f"turn {file.stat().st_size}", usage=USAGE)
        emit("result", status="SUCCESS", response="ignored")


def main(arguments):
    if arguments == ["models"]:
        print(os.environ.get("STAND_IN_MODELS", MODELS))
    elif arguments == ["--version"]:
        print(os.environ.get("STAND_IN_VERSION", "1.5.13"))
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        note(argv=arguments, cwd=os.getcwd(), home=os.environ["HOME"], pid=os.getpid())
        if recording := os.environ.get("STAND_IN_PLAY"):
            play(recording)
        else:
            converse(dict(each.partition("=")[::2] for each in arguments))


main(sys.argv[1:])
