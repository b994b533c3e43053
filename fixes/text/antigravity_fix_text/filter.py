"""Cleaning streamed Markdown. There is no I/O here.

Every decision rests on a bounded stretch of text before and after one character, and waits until
that stretch has arrived. So the output doesn't depend on how the input is cut into chunks, and the
work is linear in its length.
"""

import functools
import re
from collections.abc import Callable

from agyproxy.antigravity.echoes import Echo, echo_at, is_likely_echo
from antigravity_fix_text.echo import Block

#: How far a decision may look back, and the longest run of backticks that counts as one.
_CONTEXT = 48
#: Longer chunks are taken in slices, which bounds the cost of copying what is left of one.
_SLICE = 4096
#: How much of a line's start is remembered, to tell indented code.
_MARGIN = 12
_INDENT = re.compile(r"(?:> ?)*+(?: {4}| *\t)")
#: Most code is like `this`, which is quicker to pass in one step.
_SHORT_SPAN = re.compile(r"`[^`\n]+`(?=[^`])")

#: What to show for the text at a position, and where that text ends. None waits for more.
_Step = tuple[str, int] | None
#: A part of the Markdown: the characters that matter in it, and what to do at one.
_Mode = tuple[re.Pattern[str], Callable[["TextFilter", str, int], _Step]]


class TextFilter:
    """Filters one stream of text, such as the replies of one turn."""

    def __init__(self, *, latex: bool = True, mermaid: bool = True) -> None:
        #: Whether the end of the text awaits a decision, which `flush` would force.
        self.undecided = False
        self._latex = latex
        self._mermaid = mermaid
        self._stops, self._step = _PROSE
        #: The backticks or tildes that opened the present code.
        self._marker = ""
        self._marker_column = 0
        self._before = "\n"
        #: The start of the line in which `_before` ends.
        self._margin = ""
        self._rest = ""
        #: How much of `_rest` has been shown all the same.
        self._shown = 0
        self._block: Block | None = None
        self._final = False
        #: Whether the text to come starts like an echo, but has turned out to be none.
        self._cleared = False

    @property
    def held(self) -> int:
        """How many characters are being kept back."""
        return self._block.size if self._block else len(self._rest) - self._shown

    @property
    def in_echo(self) -> bool:
        """Whether what is held starts with the engine's words, and so is worth a longer wait."""
        return bool(self._block) or is_likely_echo(self._rest)

    def feed(self, text: str) -> str:
        """Take the next chunk, and return what can be shown now."""
        if not (self.undecided or self._stops.search(text)):
            self._before = (self._before + text)[-_CONTEXT:]
            if "\n" in text or len(self._margin) < _MARGIN:
                self._margin = _margin_after(self._margin, text)
            return text
        if len(text) > _SLICE:
            return "".join(self.feed(text[at : at + _SLICE]) for at in range(0, len(text), _SLICE))
        output = self._take(text)
        self.undecided = bool(self._rest or self._block)
        return output

    def flush(self) -> str:
        """Return all that is held. More text may follow, and open code stays open."""
        self._final = True
        output = "" if self._block else self._take("")
        while self._block:
            output += self._take(self._give_up(self._block))
        self._final = self.undecided = False
        return output

    def _take(self, text: str) -> str:
        output = ""
        while True:
            if block := self._block:
                text = block.take(text)
                if block.is_echo:
                    self._block = None
                elif block.ended:
                    text = self._give_up(block) + text
            else:
                shown, text = self._scan(text)
                output += shown
            if not text:
                return output

    def _give_up(self, block: Block) -> str:
        """The text of a block that is no echo. It is read again, as it may hold a real one."""
        self._block, self._cleared = None, True
        return str(block)

    def _scan(self, text: str) -> tuple[str, str]:
        """What can be shown, and the text from the start of an echo on, if there is one."""
        text = self._before + self._rest + text
        at, output = len(self._before), []
        while found := self._stops.search(text, at):
            start = found.start()
            output.append(text[at:start])
            if (step := self._step(self, text, start)) is None:
                at = start
                break
            shown, at = step
            output.append(shown)
        else:
            output.append(text[at:])
            at = len(text)
        self._margin = self._margin_at(text, at)
        self._before, rest = text[:at][-_CONTEXT:], text[at:]
        # Backticks are never changed, so they needn't wait until their number is known.
        early = rest if rest.startswith(("`", "~")) else ""
        result = ("".join(output) + early)[self._shown :]
        self._shown = len(early)
        self._rest = "" if self._block else rest
        return result, rest if self._block else ""

    def _margin_at(self, text: str, position: int) -> str:
        return _margin_after(self._margin, text[len(self._before) : position])

    def _run(self, text: str, start: int) -> str | None:
        """The run of equal characters at `start`, unless it may yet grow."""
        ahead = text[start : start + _CONTEXT]
        length = len(ahead) - len(ahead.lstrip(ahead[0]))
        return None if length == len(ahead) < _CONTEXT and not self._final else ahead[:length]

    def _in_prose(self, text: str, start: int) -> _Step:
        character = text[start]
        if character in "`~":
            if text[start - 1] != "\\":
                span = _SHORT_SPAN.match(text, start)
                return (span[0], span.end()) if span else self._open_code(text, start)
        elif self._cleared:
            self._cleared = False
        elif character in "$\\":
            if self._latex and not self._is_indented(text, start):
                from antigravity_fix_text.latex import read_formula

                return read_formula(text, start, final=self._final)
        elif text[start - 1] not in "#\\":
            echo = echo_at(text, start)
            if echo and not self._is_indented(text, start):
                if isinstance(echo, Echo):
                    self._block = Block(echo)
                if self._block or not self._final:
                    return None
        return character, start + 1

    def _is_indented(self, text: str, position: int) -> bool:
        """Whether the line may be indented code. A deeply nested list is left alone with it."""
        return bool(_INDENT.match(self._margin_at(text, position)))

    def _open_code(self, text: str, start: int) -> _Step:
        if (run := self._run(text, start)) is None:
            return None
        self._marker = run
        if len(run) >= 3 and _follows(r"\n[-+*>\d.) \t]*", text, start):
            self._stops, self._step = _FENCE_OPENING
            self._marker_column = _column(text, start)
        elif run[0] == "`":
            self._stops, self._step = _SPAN
            self._marker_column = 0
        return run, start + len(run)

    def _in_span(self, text: str, start: int) -> _Step:
        if text[start] == "\n":
            if _follows(r"\n[ \t\r]*", text, start):
                self._stops, self._step = _PROSE
            elif len(self._marker) >= 3 and _follows(r"```\w+\r?", text, start):
                # The kernel joins replies, so a fence can start in the middle of a line.
                return self._in_fence_opening(text, start)
            return "\n", start + 1
        if (run := self._run(text, start)) is None:
            return None
        if run == self._marker:
            self._stops, self._step = _PROSE
        elif len(run) >= 3 and _follows(r"\n[> \t]*", text, start):
            # A fence ends the paragraph, so what opened the span was a stray backtick.
            return self._open_code(text, start)
        return run, start + len(run)

    def _in_fence_opening(self, text: str, start: int) -> _Step:
        if text[start] == "`":
            return self._in_span(text, start)
        is_mermaid = self._mermaid and _follows(r"[`~] ?[Mm]ermaid\s*", text, start)
        self._stops, self._step = _DIAGRAM if is_mermaid else _FENCE
        return "\n", start + 1

    def _in_fence(self, text: str, start: int) -> _Step:
        if (run := self._run(text, start)) is None:
            return None
        end = start + len(run)
        if (
            run.startswith(self._marker)
            and _follows(r"\n[> \t]*", text, start)
            and _column(text, start) < self._marker_column + 4
            and not text[end : start + _CONTEXT][:1].isalnum()
        ):
            self._stops, self._step = _PROSE
        return run, end

    def _in_diagram(self, text: str, start: int) -> _Step:
        if text[start] in "`~":
            return self._in_fence(text, start)
        if _follows(r"\n[> \t]*(?:graph|flowchart)", text, start):
            self._stops, self._step = _FLOWCHART
        return text[start], start + 1

    def _in_flowchart(self, text: str, start: int) -> _Step:
        from antigravity_fix_text.mermaid import MAX_STATEMENT, quote_labels

        if text[start] in "`~":
            return self._in_fence(text, start)
        statement, ended, _ = text[start : start + MAX_STATEMENT].partition("\n")
        if not (ended or self._final or len(statement) == MAX_STATEMENT):
            return None
        if not ended or statement.count('"') % 2:
            # From here on, there is no telling what is inside a string.
            self._stops, self._step = _FENCE
        return quote_labels(statement), start + len(statement)


def _margin_after(margin: str, text: str) -> str:
    line = text.rfind("\n") + 1
    return text[line : line + _MARGIN] if line else (margin + text[:_MARGIN])[:_MARGIN]


def _follows(pattern: str, text: str, position: int) -> bool:
    """Whether `pattern` matches just before `position`."""
    return bool(_at_end(pattern).search(text[max(0, position - _CONTEXT) : position]))


@functools.cache
def _at_end(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})\Z")


def _column(text: str, position: int) -> int:
    return len(text[max(0, position - _CONTEXT) : position].rpartition("\n")[2])


# "T", "#" and a backslash matter only where they could start an echo or a formula.
_PROSE: _Mode = (
    re.compile(r"[`~$<T#\\](?<!T(?!he fo|.{0,4}\Z))(?<!#(?! B| ?\Z))(?<!\\(?!\(|\Z))"),
    TextFilter._in_prose,
)
_SPAN: _Mode = re.compile("[`\n]"), TextFilter._in_span
_FENCE_OPENING: _Mode = _SPAN[0], TextFilter._in_fence_opening
_FENCE: _Mode = re.compile("[`~]"), TextFilter._in_fence
_DIAGRAM: _Mode = re.compile("[`~ \n]"), TextFilter._in_diagram
_FLOWCHART: _Mode = re.compile(r"[^\s>]"), TextFilter._in_flowchart
