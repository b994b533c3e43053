"""A user's machine in a scratch folder: a project, agyproxy's settings, and its recording."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from agyproxy import dig

#: Read at import, before the tests' fixture clears the environment.
PROGRAMS = Path(os.environ.get("AGYPROXY_EDITORS", ""))


def until(test, seconds=90):
    """Editors can only be watched from outside, so this polls."""
    deadline = time.monotonic() + seconds
    while not (found := test()):
        assert time.monotonic() < deadline, "the editor never got that far"
        time.sleep(0.2)
    return found


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Desk:
    def __init__(self, home):
        self.home, self.project = home, home / "calc"
        self.screenshots = PROGRAMS / "screenshots"
        self.screenshots.mkdir(exist_ok=True)
        self.recording = home / "recording.jsonl"
        self.env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.write("calc/src/calc.py", "def add(a, b):\n    return a - b\n")
        self.write(".config/agyproxy/config.toml", f"record = '{self.recording}'\n")

    def write(self, name, text):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def set_up(self, editor, *options):
        """Run `agyproxy setup`, by default for the simulated kernel. Returns what it printed."""
        command = shlex.join([sys.executable, str(Path(__file__).with_name("kernel.py"))])
        kernel = self.write("bin/agy_acp_server.par", f'#!/bin/sh\nexec {command} "$@"\n')
        for program in (kernel, self.write("bin/localharness_external", "")):
            program.chmod(0o755)
        setup = [Path(sys.executable).with_name("agyproxy"), "setup", editor, "-y", "--no-download"]
        options = options or ("-b", kernel)
        return subprocess.check_output([*setup, *options], env=self.env, text=True)

    def frames(self, event):
        """What agyproxy has "sent" to the editor, or "received" from it."""
        lines = self.recording.read_text().split("\n")[:-1] if self.recording.exists() else []
        events = map(json.loads, filter(None, lines))
        return [e["frame"] for e in events if (e.get("event"), e.get("peer")) == (event, "editor")]

    def sent(self, *path):
        """The values at a path in what the editor was sent."""
        return [value for frame in self.frames("sent") if (value := dig(frame, *path))]

    def asked(self, method):
        return [frame for frame in self.frames("received") if frame.get("method") == method]

    @contextlib.contextmanager
    def expecting(self, *path):
        """Wait, after the block, until the editor has been sent one more such value."""
        before, found = len(self.sent(*path)), []
        yield found
        found += until(lambda: self.sent(*path)[before:])
