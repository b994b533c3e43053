"""Reading recorded traffic, and playing the agent's side of it."""

import json
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ._pipes import Json, Pipes


class Recorded(NamedTuple):
    time: float
    sender: str
    frame: Json


def read_recording(*paths: str | os.PathLike[str]) -> list[Recorded]:
    """Read files of `{"t": seconds, "from": "client" or "agent", "frame": ...}` lines, in order."""
    recording = []
    for path in paths:
        for number, line in enumerate(Path(path).read_bytes().splitlines(), 1):
            try:
                if line.strip() and "from" in (entry := json.loads(line)):
                    recording.append(Recorded(entry["t"], entry["from"], dict(entry["frame"])))
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{path}, line {number}: not a recorded frame") from error
    return recording


class Player:
    """Sends each of the agent's frames once the client's frames before it have arrived."""

    def __init__(self, recording: Sequence[Recorded], pipes: Pipes) -> None:
        self._script = deque(recording)
        self._pipes = pipes
        self._early: list[Json] = []
        self._actual_ids: dict[object, object] = {}
        self._advance()

    def hear(self, frame: Json) -> None:
        if any(_matches(frame, line.frame) for line in self._script if line.sender == "client"):
            self._early.append(frame)
            self._advance()
        elif "method" in frame and "id" in frame:
            error = {"code": -32601, "message": f"The recording has no further {frame['method']}"}
            self._pipes.send({"id": frame["id"], "error": error})

    def _advance(self) -> None:
        while self._script:
            _, sender, frame = self._script[0]
            if sender == "client":
                heard = next((each for each in self._early if _matches(each, frame)), None)
                if heard is None:
                    return
                self._early.remove(heard)
                if "method" in frame and "id" in frame:
                    self._actual_ids[frame["id"]] = heard.get("id")
            elif "method" in frame:
                self._pipes.send(frame)
            else:
                self._pipes.send(frame | {"id": self._actual_ids.pop(frame["id"], frame["id"])})
            self._script.popleft()


def _matches(heard: Json, recorded: Json) -> bool:
    if "method" in recorded:
        return bool(heard.get("method") == recorded["method"])
    return "method" not in heard and heard.get("id") == recorded.get("id")
