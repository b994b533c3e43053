"""A command's result as Markdown that shows it literally."""

import re

from agyproxy import JSON, dig

#: The whole output stays in `rawOutput`. Doubling a huge one could pass an editor's line limit.
MAX_CHARACTERS = 50_000

_TERMINAL_CODES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"


def command_output(raw_output: object) -> str:
    """Empty if this is no command's result, or there is nothing to show."""
    output, code = dig(raw_output, "combinedOutput"), dig(raw_output, "exitCode")
    paragraphs = []
    if isinstance(output, str) and output.strip():
        if len(output) > MAX_CHARACTERS:
            paragraphs.append(f"The last {MAX_CHARACTERS:,} of {len(output):,} characters:")
        text = _as_on_a_terminal(output[-MAX_CHARACTERS:])
        fence = "`" + max(["``", *re.findall("`+", text)], key=len)
        paragraphs.append(f"{fence}\n{text}\n{fence}")
    if isinstance(code, int) and code:
        paragraphs.append(f"Exit code {code}")
    return "\n\n".join(paragraphs)


def _as_on_a_terminal(output: str) -> str:
    """Without colours, and with only the last state of a line that redraws itself."""
    lines = re.sub(_TERMINAL_CODES, "", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).rstrip("\n")


def text_content(text: str) -> list[JSON]:
    return [{"type": "content", "content": {"type": "text", "text": text}}]
