"""The default model: it echoes, unless lines of the prompt are directives."""

import json
import math
import re
from collections.abc import Awaitable, Callable

import trio

from ._failures import FAILURES
from ._turn import Turn

_Directive = Callable[[Turn, str], Awaitable[object]]


async def directives(turn: Turn) -> None:
    """Obey each line that starts with a directive (`;;` also ends a line), or else echo."""
    lines = [line.strip().partition(" ") for line in re.split(r"\n|;;", turn.text)]
    orders = [(word, rest) for word, _, rest in lines if word in DIRECTIVES]
    if turn.prompt.skill:
        await turn.say(f"Using the skill {turn.prompt.skill}.")
    elif not orders:
        await turn.say(turn.text)
    for word, rest in orders:
        try:
            await DIRECTIVES[word](turn, rest)
        except (ValueError, IndexError) as error:
            await turn.say(f"Cannot follow `{word} {rest}`: {error}")


def _seconds(text: str, default: float = math.inf) -> float:
    seconds = float(text) if text else default
    if not seconds >= 0:
        raise ValueError("a duration cannot be negative")
    return seconds


def _pretend(command: str) -> tuple[str, int, float]:
    """The output, exit code and duration of a command made of `echo`, `sleep` and `exit`."""
    output, code, seconds = "", 0, 0.0
    for part in re.split(r"&&|;", command):
        match part.split():
            case ["echo", *words]:
                output += " ".join(words) + "\n"
            case ["sleep", duration]:
                seconds += _seconds(duration)
            case ["exit", status]:
                code = int(status) % 256
    return output, code, seconds


async def _outcome(turn: Turn, done: object) -> None:
    await turn.say("Done." if done else "Refused.")


async def _run(turn: Turn, command: str) -> None:
    output, code, seconds = _pretend(command)
    await _outcome(turn, await turn.run(command, output=output, exit_code=code, seconds=seconds))


async def _background(turn: Turn, command: str) -> None:
    output, code, seconds = _pretend(command)
    if started := await turn.background(command, output=output, exit_code=code, seconds=seconds):
        await turn.say("Started. ")
        await turn.wait()
    await _outcome(turn, started)


async def _read(turn: Turn, path: str) -> None:
    await _outcome(turn, await turn.read(path or "notes.txt") is not None)


async def _edit(turn: Turn, rest: str) -> None:
    path, old, new = (rest or "notes.txt alpha beta").split(maxsplit=2)
    await _outcome(turn, await turn.edit(path, old, new))


async def _create(turn: Turn, rest: str) -> None:
    path, _, content = (rest or "created.txt x").partition(" ")
    await _outcome(turn, await turn.create(path, content))


async def _ask(turn: Turn, rest: str) -> None:
    question, *answers = [part.strip() for part in (rest or "Which colour?").split("|")]
    await turn.say(await turn.ask(question, *(answers or ["red", "blue"])) or "No answer.")


async def _mcp(turn: Turn, rest: str) -> None:
    server, tool, arguments = [*(rest or "probe echo").split(maxsplit=2), "{}"][:3]
    if not isinstance(parsed := json.loads(arguments), dict):
        raise ValueError("the arguments must be a JSON object")
    result = await turn.mcp(server, tool, parsed, result=f"{tool}: {arguments}")
    await turn.say("Refused." if result is None else result)


async def _subagent(turn: Turn, rest: str) -> None:
    """The child's tool call lands in the middle of the parent's sentence."""
    seconds = _seconds(rest, 0.05)
    mid_sentence, called = trio.Event(), trio.Event()

    async def child(turn: Turn) -> None:
        await mid_sentence.wait()
        await turn.read("notes.txt")
        called.set()
        await turn.stall(seconds)

    if started := await turn.subagent("File Reader", child, prompt="Read notes.txt"):
        await turn.say("A subagent is reading [the ")
        mid_sentence.set()
        await called.wait()
        await turn.say("notes](notes.txt) now. ")
        await turn.wait()
    await _outcome(turn, started)


async def _timer(turn: Turn, rest: str) -> None:
    started = await turn.timer(_seconds(rest, 1))
    await turn.wait()
    await _outcome(turn, started)


async def _sleep(turn: Turn, rest: str) -> None:
    await turn.stall(_seconds(rest))
    await turn.say("Awake.")


async def _deaf(turn: Turn, rest: str) -> None:
    turn.ignore_cancel()
    await _sleep(turn, rest)


async def _loop(turn: Turn, rest: str) -> None:
    for _ in range(int(rest or 50)):
        await turn.read("notes.txt", content="alpha\n")
        await turn.stall(0.01)
    await turn.say("Done.")


async def _fail(turn: Turn, rest: str, *, answer: bool = True) -> None:
    if rest == "refusal":
        await turn.fail("quota", stop="refusal", answer=answer)
    if rest and rest not in FAILURES:
        raise ValueError(f"choose from refusal, {', '.join(FAILURES)}")
    await turn.fail(rest or "model", answer=answer)


async def _stop(turn: Turn, reason: str) -> None:
    if reason not in ("end_turn", "max_tokens", "max_turn_requests", "refusal"):
        raise ValueError("that is no stop reason")
    await turn.stop(reason)


async def _crash(turn: Turn, rest: str) -> None:
    if rest == "checkpoint":
        await turn.compact(crash=True)
    await turn.crash(int(rest or 1), "RuntimeError: the simulated kernel was told to crash")


async def _half(turn: Turn, rest: str) -> None:
    await turn.write(b'{"jsonrpc":"2.0","method":"session/update","params":{"sessi')
    await turn.crash(-9)


async def _forget(turn: Turn, rest: str) -> None:
    turn.forget_session()
    await turn.say("Forgotten.")


async def _status(turn: Turn, rest: str) -> None:
    prompt = turn.prompt
    seen = {"model": prompt.model, "mode": prompt.mode, "systemPrompt": prompt.system_prompt}
    await turn.say(json.dumps(seen | {"bytes": len(turn.text.encode())}))


DIRECTIVES: dict[str, _Directive] = {
    "say": lambda turn, rest: turn.say(rest),
    "think": lambda turn, rest: turn.think(rest),
    "stream": lambda turn, rest: turn.say(*(f"word{n} " for n in range(int(rest or 100)))),
    "status": _status,
    "history": lambda turn, rest: turn.say(json.dumps(turn.history[:-1])),
    "run": _run,
    "background": _background,
    "read": _read,
    "edit": _edit,
    "create": _create,
    "ask": _ask,
    "mcp": _mcp,
    "subagent": _subagent,
    "timer": _timer,
    "loop": _loop,
    "leak": lambda turn, rest: turn.leak(),
    "latex": lambda turn, rest: turn.say("So $a \\l", "e b$, and $x \\to y$."),
    "mermaid": lambda turn, rest: turn.say("```mermaid\ngraph TD\n  a[API (", "Prod)] --> b\n```"),
    "sleep": _sleep,
    "deaf": _deaf,
    "empty": lambda turn, rest: turn.stall(0),
    "retry": lambda turn, rest: turn.retry_empty(),
    "fail": _fail,
    "error": lambda turn, rest: turn.fail(rest or "credits"),
    "hang": lambda turn, rest: _fail(turn, rest, answer=False),
    "idle": lambda turn, rest: turn.go_idle(),
    "stop": _stop,
    "forget": _forget,
    "compact": lambda turn, rest: turn.compact(_seconds(rest, 0)),
    "crash": _crash,
    "freeze": lambda turn, rest: turn.freeze(_seconds(rest)),
    "junk": lambda turn, rest: turn.write(b"Opening in existing browser session.\n"),
    "half": _half,
    "flood": lambda turn, rest: turn.stderr("x" * 1000, level="I", times=int(rest or 1000)),
}
