"""A command's result as Markdown that shows it literally."""

import re

from agyproxy import JSON, dig

#: The whole output stays in `rawOutput`. Doubling a huge one could pass an editor's line limit.
MAX_CHARACTERS = 50_000
_LATEST_LINES, _LATEST_CHARACTERS = 12, 1000

_TERMINAL_CODES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"


def output_of(raw_output: object) -> str | None:
    """By the kernel's name for it, or that of `agy`."""
    outputs = (dig(raw_output, key) for key in ("combinedOutput", "output"))
    return next((output for output in outputs if isinstance(output, str)), None)


def exit_code_of(raw_output: object) -> int | None:
    codes = (dig(raw_output, key) for key in ("exitCode", "exit_code"))
    return next((code for code in codes if isinstance(code, int)), None)


def command_output(raw_output: object, *, fenced: bool = True) -> str:
    """Empty if this is no command's result, or there is nothing to show."""
    output, paragraphs = output_of(raw_output) or "", []
    if output.strip():
        if len(output) > MAX_CHARACTERS:
            paragraphs.append(f"The last {MAX_CHARACTERS:,} of {len(output):,} characters:")
        paragraphs.append(_literal(output[-MAX_CHARACTERS:], fenced))
    if code := exit_code_of(raw_output):
        paragraphs.append(f"Exit code {code}")
    return "\n\n".join(paragraphs)


def latest_output(output: str, *, fenced: bool) -> str:
    """The last lines of a running command. Content can't be added to, only sent again whole."""
    lines = output[-_LATEST_CHARACTERS:].rstrip().split("\n")[-_LATEST_LINES:]
    return _literal("\n".join(lines), fenced) if any(lines) else ""


def _literal(output: str, fenced: bool) -> str:
    text = _as_on_a_terminal(output)
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return f"{fence}\n{text}\n{fence}" if fenced else text


def _as_on_a_terminal(output: str) -> str:
    """Without colours, and with only the last state of a line that redraws itself."""
    lines = re.sub(_TERMINAL_CODES, "", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip("\n")


def text_content(text: str) -> list[JSON]:
    return [{"type": "content", "content": {"type": "text", "text": text}}]
