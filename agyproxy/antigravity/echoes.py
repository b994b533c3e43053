"""The engine's notices to the model, which the model sometimes repeats in its reply.

A tag is never enough, since a reply may well be about it. An echo also starts with something that
only the engine writes: its preamble, its message header or a task's id.
"""

import re
from typing import NamedTuple

#: An echo shows what it is within this many characters.
MAX_HEAD = 240
_PREAMBLE = (
    "the following is a <system_message> not actually sent by the user. it is provided by the "
    "system as important information to pay attention to."
)
_HEADING = "# background task update"
_TAGS = ("system_message", "task_notification", "received_message")
_OPENINGS = (_PREAMBLE, _HEADING, *(f"<{tag}>" for tag in _TAGS))
_BEGINNINGS = {opening[:length] for opening in _OPENINGS for length in range(9)}
#: How the text within a tag starts, if it may be an echo.
_BODIES = ("[message] ", "task", "<task", "background task")
# A template has a placeholder where the engine has a time.
_SIGNS = r"\[message\] (?:timestamp=\w|[^t])|(?:(?!</)(?s:.))*?(?:task-\d|exit code \d)"

# What follows the block's end, or another heading, says nothing about this one.
_HEADING_SIGNS = rf"(?s)(?:(?!</task_m|{_HEADING}).)*?(?:task-\d|<task_metadata>\s*\w+: *\w)"


class Echo(NamedTuple):
    #: The length of what marks it as one.
    head: int
    #: What begins another of its kind and what ends it, in lower case.
    opening: str
    closing: str

    def find_end(self, text: str, start: int = 0) -> re.Match[str] | None:
        """The first closing or opening in `text`, which begins with this echo or continues it."""
        return re.compile(f"(?ai){self.closing}|{self.opening}").search(text, start)

    def is_whole(self, text: str) -> bool:
        """Whether `text`, which runs from its start to what `find_end` found, is all echo."""
        body, closing = text[self.head : -len(self.closing)], text[-len(self.closing) :]
        # After a blank line, a tag within a sentence is more likely part of the answer.
        return closing.lower() == self.closing and (body.endswith("\n") or "\n\n" not in body)


def echo_at(text: str, start: int) -> Echo | bool:
    """The echo that begins at `start`. Otherwise, whether more text could still make it one."""
    first = text[start : start + 8].lower()
    if first not in _BEGINNINGS:
        return False
    # Outside ASCII, lower case can have another length.
    ahead = text[start : start + MAX_HEAD].encode("ascii", "replace").decode().lower()
    may_grow = len(ahead) < MAX_HEAD
    opening = next((each for each in _OPENINGS if ahead.startswith(each)), None)
    if opening is None:
        return any(each.startswith(ahead) for each in _OPENINGS)
    body = ahead[len(opening) :].lstrip()
    if opening == _PREAMBLE:
        opening = "<system_message>"
        sign, possible = re.match(opening, body), opening.startswith(body)
    elif opening == _HEADING:
        sign, possible = re.match(_HEADING_SIGNS, body), True
    else:
        sign = re.match(_SIGNS, body) if body.startswith(_BODIES) else None
        possible = body.startswith(_BODIES) or any(each.startswith(body) for each in _BODIES)
    if sign is None:
        return possible and may_grow
    closing = "</task_metadata>" if opening == _HEADING else f"</{opening[1:]}"
    return Echo(len(ahead) - len(body) + sign.end(), opening, closing)


def is_likely_echo(beginning: str) -> bool:
    """Whether a text that `echo_at` is undecided about has got far into the engine's own words."""
    text = beginning.lower()
    body = text.partition(">")[2].lstrip()
    in_header = body.startswith("[m") and "[message] timestamp=".startswith(body)
    return in_header or text.startswith("the following is a <")


def is_only_echo(text: str) -> bool:
    """Whether a whole reply is white space and repeated notices, and nothing else."""
    while text := text.lstrip():
        echo = echo_at(text, 0)
        if isinstance(echo, bool):
            return False
        end = echo.find_end(text, echo.head)
        if end is None or not echo.is_whole(text[: end.end()]):
            return False
        text = text[end.end() :]
    return True
