"""Our own file tools, in place of the engine's, which know only the disk and UTF-8.

They go through the editor where it offers that, and what is written is exactly the diff that was
approved. A byte that isn't UTF-8 is held as a surrogate, and shown as a mark such as ⟦E9⟧.
"""

import base64
import contextlib
import mimetypes
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import attrs
import trio

from agyproxy.acp.requests import Initialize, ReadTextFile, WriteTextFile
from agyproxy.antigravity.channels.engine.calls import Call, RefusedError
from agyproxy.antigravity.channels.engine.permissions import Gate
from agyproxy.bus import JSON, RpcError

_MAX_FILE_BYTES = 16 * 2**20
_LINES_AT_ONCE = 800
_CHARACTERS_AT_ONCE = 45_000
_MEDIA = (
    *("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"),
    *("audio/mpeg", "audio/x-wav", "audio/vnd.wave", "audio/wav"),
    *("video/mp4", "video/quicktime", "video/webm"),
)
_NO_MEDIA = "This tool can give this model only text. The user can attach an image to a message."
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_MARK = re.compile("⟦([89A-F][0-9A-F])⟧")
_ABOUT_MARKS = "The file is not UTF-8. Each mark such as ⟦E9⟧ is one byte, in an edit too."


@attrs.define
class Files:
    editor: Initialize
    request: Callable[[Any], Awaitable[Any]]
    gate: Gate
    #: Whether the engine passes a tool's media on to the model. Otherwise it silently drops them.
    takes_media: bool

    async def view(self, call: Call) -> JSON:
        path = _path(call)
        await self.gate.approve(call)
        if (kind := mimetypes.guess_type(path)[0]) in _MEDIA:
            if not self.takes_media:
                raise RefusedError(_NO_MEDIA)
            data = base64.b64encode(await trio.to_thread.run_sync(_bytes, path)).decode()
            call.finish()
            return {"result": "Attached.", "media": [{"mimeType": kind, "data": data}]}
        text = await self._read(call, path)
        if text is None:
            raise RefusedError(f"There is no file {path}.")
        _check_is_text(text)
        lines = (
            _marked(text)
            .removeprefix("\ufeff")
            .replace("\r\n", "\n")
            .removesuffix("\n")
            .split("\n")
        )
        first = max(_number(call, "StartLine") or 1, 1)
        last = min(_number(call, "EndLine") or len(lines), first + _LINES_AT_ONCE - 1, len(lines))
        shown = "\n".join(f"{n}: {lines[n - 1]}" for n in range(first, last + 1))
        start = max(_number(call, "ContentOffset"), 0)
        end = start + _CHARACTERS_AT_ONCE
        more = f" For the rest of them, give ContentOffset {end}." if len(shown) > end else ""
        more += f" {_ABOUT_MARKS}" if _STRAY_BYTE.search(text) else ""
        call.finish()
        head = f"Lines {first} to {last} of {len(lines)}, each after its number.{more}"
        return {"result": f"{head}\n{shown[start:end]}"}

    async def change(self, call: Call) -> JSON:
        path = _path(call)
        self.gate.check(call)
        real, old = await trio.Path(path).resolve(), await self._read(call, path)
        is_utf8 = not _STRAY_BYTE.search(old or "")
        try:
            new = _changed(call, old) if is_utf8 else _changed_bytes(call, old or "")
        except RefusedError:
            # Whether a text is in a file would tell the model of a file that it may not read.
            await self.gate.approve(attrs.evolve(call, name="view_file", status="failed"))
            raise
        texts = {"oldText": old and _marked(old), "newText": _marked(new)}
        call.content = [{"type": "diff", "path": path, **texts}]
        await self.gate.approve(call)
        if (real, old) != (await trio.Path(path).resolve(), await self._read(call, path)):
            raise RefusedError("The file has changed meanwhile. Read it again.")
        await trio.Path(path).parent.mkdir(parents=True, exist_ok=True)
        if is_utf8 and self.editor.supports("fs", "writeTextFile") and self._in_workspace(path):
            session_id = call.stage.session_id
            await self.request(WriteTextFile(session_id=session_id, path=path, content=new))
        else:
            await trio.Path(path).write_bytes(
                new.encode(errors="strict" if is_utf8 else "surrogateescape")
            )
        call.finish()
        return {"result": f"Saved {path}."}

    def _in_workspace(self, path: str) -> bool:
        """Editors serve only their own project."""
        return any(Path(os.path.normpath(path)).is_relative_to(f) for f in self.gate.workspaces)

    async def _read(self, call: Call, path: str) -> str | None:
        buffer = await self._buffer(call, path)
        harmless = [FileNotFoundError] if buffer is None else [OSError, RefusedError]
        with contextlib.suppress(*harmless):
            saved = (await trio.to_thread.run_sync(_bytes, path)).decode(errors="surrogateescape")
            # An editor may have replaced the bytes that it could not decode.
            if buffer is None or _STRAY_BYTE.search(saved):
                return saved
        return buffer

    async def _buffer(self, call: Call, path: str) -> str | None:
        if self.editor.supports("fs", "readTextFile") and self._in_workspace(path):
            try:
                result = await self.request(
                    ReadTextFile(session_id=call.stage.session_id, path=path)
                )
            except RpcError as error:
                if error.detail("kind"):  # A guard's refusal, as opposed to a missing file.
                    raise
            else:
                text = result.raw.get("content")
                # Some editors give an empty text for a file that isn't there.
                if isinstance(text, str) and (text or await trio.Path(path).exists()):
                    return text
        return None


def _bytes(path: str) -> bytes:
    if os.stat(path).st_size > _MAX_FILE_BYTES or not os.path.isfile(path):
        raise RefusedError(f"{path} is not a plain file of at most 16 MiB.")
    return Path(path).read_bytes()


def _path(call: Call) -> str:
    if len(call.paths) != 1 or "\0" in call.paths[0]:
        raise RefusedError("Name one file, by its absolute path.")
    return call.paths[0]


def _string(call: Call, name: str) -> str:
    if not isinstance(value := call.arguments.get(name), str):
        raise RefusedError(f"{name} must be a string.")
    return value


def _number(call: Call, name: str) -> int:
    value = str(call.arguments.get(name)).removesuffix(".0")
    return int(value[:12]) if value.isdecimal() else 0


def _check_is_text(text: str) -> None:
    if "\0" in text and _STRAY_BYTE.search(text):
        raise RefusedError("The file is binary, UTF-16 or UTF-32. Use a command, such as iconv.")


def _marked(text: str) -> str:
    return _STRAY_BYTE.sub(lambda byte: f"⟦{ord(byte[0]) - 0xDC00:X}⟧", text)


def _changed(call: Call, old: str | None) -> str:
    return _written(call, old) if call.name == "create_file" else _replaced(call, old)


def _changed_bytes(call: Call, old: str) -> str:
    """For a file whose encoding is unknown, so that only ASCII and marks have a sure meaning."""
    _check_is_text(old)
    arguments = {
        name: _MARK.sub(lambda mark: chr(0xDC00 + int(mark[1], 16)), value)
        for name, value in call.arguments.items()
        if name.endswith("Content") and isinstance(value, str)
    }
    for character in dict.fromkeys("".join(arguments.values())):
        if not (character.isascii() or _STRAY_BYTE.match(character) or character in old):
            advice = f"Write {character!r} as marks, in the file's own encoding"
            raise RefusedError(f"{_ABOUT_MARKS} {advice}. Nothing was changed.")
    return _changed(attrs.evolve(call, arguments={**call.arguments, **arguments}), old)


def _written(call: Call, old: str | None) -> str:
    text = _string(call, "CodeContent")
    if call.arguments.get("Append") is True:
        return (old or "") + text
    if old and call.arguments.get("Overwrite") is not True:
        raise RefusedError("The file exists. Edit it, or set Overwrite to true.")
    return text


def _replaced(call: Call, old: str | None) -> str:
    if old is None:
        raise RefusedError("There is no such file.")
    target, replacement = _string(call, "TargetContent"), _string(call, "ReplacementContent")
    if "\r\n" in old and (target not in old or "\n" not in target):
        target, replacement = (
            text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (target, replacement)
        )
    # The line numbers choose among several matches. Models often get them slightly wrong.
    lines = old.split("\n")
    start = sum(len(line) + 1 for line in lines[: max(_number(call, "StartLine") - 1, 0)])
    end = sum(len(line) + 1 for line in lines[: _number(call, "EndLine") or None])
    if target not in old[start:end]:
        start, end = 0, len(old)
    count = old[start:end].count(target) if target or not old else 0
    if not count:
        raise RefusedError("TargetContent is not in the file. Read the file, and copy it exactly.")
    if count > 1 and call.arguments.get("AllowMultiple") is not True:
        raise RefusedError(f"TargetContent occurs {count} times. Give more of the text around it.")
    return old[:start] + old[start:end].replace(target, replacement) + old[end:]
