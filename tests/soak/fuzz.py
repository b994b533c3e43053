"""Fuzzing the four parsers, each in a process whose memory and processor time are capped.

A hand-written parser goes wrong on a crash, or on a pattern that it rereads without end. So inputs
are random runs of the format's own tokens, in which one short run may repeat up to a large size.
"""

import contextlib
import json
import random
import re
import resource
import subprocess
import sys
import time

MEMORY_BYTES = 512 * 2**20
#: Work that is quadratic in this many characters takes far longer than the cap.
LARGE = 200_000
SECONDS_PER_INPUT = 8
INPUTS_PER_ROUND = 1000
LARGE_PER_ROUND = 12

JSON = [*'{}[]:,"\\ \n', '"a"', "1", "9" * 25, "-", "e", "null", "NaN", "\\u", "\\ud800", "é", "\0"]


def pieces(data, dice):
    size = dice.choice([1, 7, 64, 4096] if len(data) < 5000 else [16, 4096, LARGE])
    return [data[at : at + size] for at in range(0, len(data), size)]


def framing():
    from agyproxy.bus.damaged import salvage
    from agyproxy.bus.frames import Frame, Lines, Unreadable, parser_for

    def check(text, dice):
        data, lines = text.encode(errors="surrogatepass"), Lines()
        found = [line for piece in [*pieces(data, dice), b""] for line in lines.feed(piece)]
        assert list(filter(None, found)) == list(filter(None, data.split(b"\n")))
        for line in found:
            try:
                body = parser_for(line)(line).body
            except Unreadable:
                assert all(isinstance(members, dict) for members in salvage(line))
            else:
                assert repr(json.loads(Frame.of(body).line)) == repr(body)

    samples = ['{"jsonrpc":"2.0","id":1,"method":"m","params":{"a":[1,"b",{"c":1.5}]}}\n']
    return check, samples, [*JSON, '{"jsonrpc"', '"id":', ',"id":1', '"a":1,', "\ufeff", "\udc80"]


def text_filter():
    from antigravity_fix_text import TextFilter

    def cleaned(chunks):
        each = TextFilter()
        return "".join(map(each.feed, chunks)) + each.flush()

    def check(text, dice):
        assert cleaned(pieces(text, dice)) == cleaned([text])

    samples = [
        "So $a \\le b$ and `$x$` cost $5.\n```mermaid\ngraph TD\n a[f(x)] --> b\n```\n",
        "The following is a <SYSTEM_MESSAGE> not actually sent by the user.\n\n"
        "<SYSTEM_MESSAGE>\n[Message] content=x\n</SYSTEM_MESSAGE>",
    ]
    tokens = [*'$`~\\{}^_()[]"|<> \na1', "```", "\\le", "\\frac", "-->", "<SYSTEM_MESSAGE>\n"]
    return check, samples, [*tokens, "</SYSTEM_MESSAGE>", "\n```mermaid\ngraph TD\n", "\ud800"]


def settings_editor():
    from agyproxy.editors.catalog import EDITORS, Editor
    from agyproxy.editors.entries import Entry
    from agyproxy.editors.jsonc import ParseError

    entry = Entry(("/opt/agyproxy",))
    formats = [editor.format for editor in EDITORS if isinstance(editor, Editor)]

    def check(text, dice):
        format = dice.choice(formats)
        try:
            registered = format.register(text, entry)
        except ParseError:
            return
        assert format.registered(registered) == entry.argv()
        try:
            removed = format.unregister(registered)
        except ParseError:
            assert text.count('"agyproxy"') > 10
        else:
            assert not format.registered(removed)

    samples = [
        '// Mine\n{\n  "theme": "x", /* y */\n  "agent_servers": {"a": {"args": [1, 2,]},},\n}\n'
    ]
    return check, samples, [*JSON, "//", "/*", "*/", "'", "\r", '"a":1,', '"agyproxy":{},', "1,"]


def stream_json():
    from agyproxy import ToolCall, ToolCallUpdate, Update
    from agyproxy.antigravity.channels.stream_json.translate import Translator

    def check(text, dice):
        translator, running = Translator("s"), set()
        lines = text.encode(errors="surrogatepass").split(b"\n")
        for event in [each for line in lines for each in translator.feed(line)] + translator.gone():
            if isinstance(event, Update):
                json.loads(event.frame.line)
            if isinstance(event, ToolCall):
                running.add(event.tool_call_id)
            elif isinstance(event, ToolCallUpdate):
                running.remove(event.tool_call_id)
        assert not running

    def step(**members):
        return json.dumps({"event": "step_update", "step_update": members}) + "\n"

    info = {"parameters": {"CommandLine": "ls"}, "output": "a"}
    result = {"status": "SUCCESS", "denied_actions": [{"action": "command"}]}
    lines = [
        '{"event":"init","conversation_id":"c"}\n',
        step(step_index=1, step_type="tool", state="ACTIVE", tool_name="run_command"),
        step(step_index=1, step_type="tool", state="DONE", tool_info=info),
        step(step_index=2, step_type="tool", state="DONE"),
        step(step_type="agent_response", text_delta="Hi", usage={"input_tokens": 1}),
        json.dumps({"event": "result", "result": result}) + "\n",
    ]
    return check, ["".join(lines)], [*JSON, *lines]


PARSERS = {each.__name__: each for each in (framing, text_filter, settings_editor, stream_json)}


def fuzz(name, seed, rounds):
    """Raises at the first input that goes wrong. Returns the slowest one's seconds."""
    check, samples, tokens = PARSERS[name]()
    slowest = 0
    for number in range(rounds * INPUTS_PER_ROUND):
        dice = random.Random(f"{seed} {number}")
        text, large = dice.choice(samples), number % INPUTS_PER_ROUND < LARGE_PER_ROUND
        for _ in range(dice.choice([0, 0, 1]) if large else dice.randint(0, 3)):
            at, run = dice.randint(0, len(text)), dice.choices(tokens, k=dice.randint(0, 4))
            text = text[:at] + "".join(run) + text[at + dice.choice([0, 0, 1, 5]) :]
        at, unit, times = dice.randint(0, len(text)), "", 0
        if large:
            # A run at the start of an item is likelier to be well-formed, and so read to its end.
            at = dice.choice([at, *(found.end() for found in re.finditer(r"[{\[\n]", text))])
            unit = "".join(dice.choices(tokens, k=dice.choice([1, 1, 2, 3])))
            times = LARGE // len(unit)
        case = f"{text[:at]!a} + {unit!a} * {times} + {text[at:]!a}"
        started = time.process_time()
        try:
            check(text[:at] + unit * times + text[at:], dice)
            slowest = max(slowest, time.process_time() - started)
            assert slowest < SECONDS_PER_INPUT, f"it took {slowest:.1f} s"
        except Exception as error:
            error.add_note(f"The input: {case}")
            raise
    return slowest


def run_all(seed, rounds):
    """Figures and problems, as a soak gives them."""
    figures, problems = {}, []
    for name in PARSERS:
        command = [sys.executable, "-m", "tests.soak.fuzz", name, str(seed), str(rounds)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            problems.append(f"{name} ended with {done.returncode}: {done.stderr[-1500:]}")
        else:
            figures[f"fuzz {name.replace('_', ' ')}"] = done.stdout.strip()
    return figures, problems


if __name__ == "__main__":
    name, seed, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (30 * rounds, 30 * rounds))
    with contextlib.suppress(ValueError):  # macOS has no such cap.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    slowest = fuzz(name, seed, rounds)
    print(f"{rounds * INPUTS_PER_ROUND} inputs, the slowest in {slowest:.2f} s")
