"""Recordings of a proxy at work: making, reading and replaying them."""

from agyproxy.recording.file import Event, RecordingFile, Run, read
from agyproxy.recording.recorder import Recorder

__all__ = ["Event", "Recorder", "RecordingFile", "Run", "read"]
