import contextlib
import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from agyproxy.antigravity.channels.stream_json.server import Server
from agyproxy.bus import open_background
from agyproxy.testing import Editor
from agyproxy.transports.memory import stream_pair
from tests import schema


class StandIn:
    def __init__(self, folder):
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        self.log = folder / "log"
        self.log.touch()
        self.program = folder / "agy"
        script = Path(__file__).with_name("stand_in_agy.py")
        command = shlex.join([sys.executable, "-IS", str(script)])
        self.program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.program.chmod(0o755)

    def logged(self, key):
        entries = map(json.loads, self.log.read_text().splitlines())
        return [entry[key] for entry in entries if key in entry]

    @contextlib.asynccontextmanager
    async def editor(self, start=True, **capabilities):
        """An editor in front of the agent, all of whose messages must fit the official schema."""

        async def serve():
            async with theirs:
                await Server([str(self.program)], os.environ, editor.log.append).serve(theirs)

        editor, (ours, theirs) = Editor(str(self.workspace)), stream_pair()
        async with open_background() as nursery:
            nursery.start_soon(serve)
            async with editor.talking(ours):
                await editor.initialize(**capabilities)
                if start:
                    await editor.new_session()
                yield editor
        requests = {frame["id"]: frame for frame in editor.sent if "id" in frame}
        for frame in editor.received if schema.SCHEMA.exists() else ():
            assert schema.problems(frame, requests.get(frame.get("id"))) == []


@pytest.fixture
def agy(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the stand-in needs POSIX signals")
    stand_in = StandIn(tmp_path)
    monkeypatch.setenv("STAND_IN_LOG", str(stand_in.log))
    return stand_in
