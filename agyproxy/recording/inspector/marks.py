"""Text with what middleware did to it, to the character."""

import graphlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agyproxy.acp.parts import dig
from agyproxy.recording.file import Event
from agyproxy.recording.inspector.diff import compare
from agyproxy.recording.inspector.messages import Message, Step, decode

#: A comparison takes quadratic time, so a stretch of edited chunks is cut near this size.
_STRETCH = 2000
_GAP = 4
_CONTEXT = 80


class Piece(NamedTuple):
    text: str
    added_by: str = ""
    removed_by: str = ""


def edited(pieces: Sequence[Piece], new: str, by: str) -> list[Piece]:
    """The pieces after `by` has turned what is left of them into `new`."""
    rest, result = list(reversed(pieces)), list[Piece]()
    for old_part, new_part in compare("".join(p.text for p in pieces if not p.removed_by), new):
        count, same = len(old_part), old_part == new_part
        while rest and (count or rest[-1].removed_by):
            piece = rest.pop()
            if not piece.removed_by:
                if len(piece.text) > count:
                    rest.append(piece._replace(text=piece.text[count:]))
                piece = Piece(piece.text[:count], piece.added_by, "" if same else by)
                count -= len(piece.text)
            result.append(piece)
        if not same:
            result.append(Piece(new_part, by))
    return joined(result)


def joined(pieces: Sequence[Piece]) -> list[Piece]:
    groups = itertools.groupby((p for p in pieces if p.text), lambda piece: piece[1:])
    return [Piece("".join(piece.text for piece in group), *marks) for marks, group in groups]


def text_of(frame: Event) -> str:
    """The words of a prompt, a chunk or a notice."""
    update = dig(frame, "params", "update")
    if dig(update, "sessionUpdate") == "notice":
        return "\n".join(str(update[k]) for k in ("title", "description") if update.get(k))
    blocks = dig(frame, "params", "prompt")
    return "".join(
        map(block_text, blocks if isinstance(blocks, list) else [dig(update, "content")])
    )


def block_text(block: object) -> str:
    if isinstance(text := dig(block, "text"), str):
        return text
    name = dig(block, "uri") or dig(block, "resource", "uri") or dig(block, "mimeType")
    return f"[{dig(block, 'type')}: {name}]" if name else ""


def marked(messages: Sequence[Message]) -> tuple[list[Piece], list[str]]:
    """The joined text of some messages, and the middleware that only held some of it back."""
    pieces: list[Piece] = []
    touched_by: dict[str, None] = {}
    for stretch in _stretches(messages):
        if not stretch[0].steps:
            pieces.append(Piece("".join(text_of(each.first()) for each in stretch)))
            continue
        pieces += _through_stages(stretch)
        touched_by |= {step.by: None for each in stretch for step in each.steps if _delays(step)}
    pieces = joined(pieces)
    changers = {name for piece in pieces for name in piece[1:]}
    return pieces, [name for name in touched_by if name not in changers]


def _delays(step: Step) -> bool:
    if step.verb == "changed":
        return text_of(decode(step.before)) != "".join(text_of(decode(f)) for f in step.after)
    return step.verb in ("held", "dropped")


def _stretches(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Runs of untouched chunks, and runs of touched ones that can be compared by themselves."""
    stretch: list[Message] = []
    size = 0
    for touched, group in itertools.groupby(messages, lambda each: bool(each.steps)):
        if not touched:
            gap = list(group)
            # A stage that passes on the `$` that it kept, and keeps the next, seems to do nothing.
            if stretch and len(gap) <= _GAP and all(len(text_of(m.first())) <= _GAP for m in gap):
                stretch += gap
            else:
                yield from filter(None, [stretch, gap])
                stretch, size = [], 0
            continue
        for message in group:
            stretch.append(message)
            old, new = text_of(message.first()), text_of(message.last()[-1])
            size += len(old)
            in_step = size > 10 * _STRETCH or old[-2:] == new[-2:]
            if message.sent and size > _STRETCH and in_step:
                yield stretch
                stretch, size = [], 0
    if stretch:
        yield stretch


def _through_stages(stretch: Sequence[Message]) -> list[Piece]:
    """Compare the whole text before and after each stage, so that moving a cut is no change."""
    texts = ["" if each.made else text_of(each.first()) for each in stretch]
    pieces = [Piece("".join(texts))]
    for stage in _stage_order(stretch):
        for index, message in enumerate(stretch):
            for step in message.steps:
                if step.by != stage:
                    continue
                if step.verb == "made":
                    texts[index] = text_of(message.first())
                elif step.verb in ("changed", "dropped"):
                    new = "".join(text_of(decode(each)) for each in step.after)
                    texts[index] = texts[index].replace(text_of(decode(step.before)), new, 1)
        pieces = edited(pieces, "".join(texts), stage)
    return pieces


def _stage_order(stretch: Sequence[Message]) -> list[str]:
    earlier: dict[str, set[str]] = {}
    for message in stretch:
        names = list(dict.fromkeys(step.by for step in message.steps))
        for index, name in enumerate(names):
            earlier.setdefault(name, set()).update(names[:index])
    try:
        return list(graphlib.TopologicalSorter(earlier).static_order())
    except graphlib.CycleError:
        return list(earlier)


def changed_members(old: object, new: object, by: str, path: str = "") -> Iterator[object]:
    """For each member that differs between two messages: its path, and its marked value."""
    if old == new:
        return
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changed_members(old.get(key), new.get(key), by, f"{path}.{key}")
    else:
        pieces = edited([Piece(as_text(old))], as_text(new), by)
        yield path.removeprefix(".params.update")[1:], list(map(_shortened, pieces))


def _shortened(piece: Piece) -> Piece:
    if any(piece[1:]) or len(piece.text) < 3 * _CONTEXT:
        return piece
    return Piece(f"{piece.text[:_CONTEXT]} … {piece.text[-_CONTEXT:]}")


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
