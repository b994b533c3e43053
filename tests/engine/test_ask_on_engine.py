"""`ask`, `--mode`, `models` and `/status` as processes, in front of Google's real engine."""

import json
import os
import subprocess

import pytest

from agyproxy.testing import AGYPROXY
from tests.engine.model import Model, run_command
from tests.engine_channel.rig import variables

pytestmark = pytest.mark.engine


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def agyproxy(model, tmp_path):
    def run(*arguments, input=""):
        command, environ = [*AGYPROXY, *arguments, "--json"], os.environ | variables(model)
        output = subprocess.check_output(command, input=input, text=True, env=environ, cwd=tmp_path)
        return json.loads(output)

    return run


def test_a_resumed_session_approves_nothing_by_itself(agyproxy, model, tmp_path):
    model.script(run_command("touch first", tmp_path), "Done.")
    first = agyproxy("ask", "--mode", "yolo", "Review this", input="+a piped line\n")
    assert (tmp_path / "first").exists()
    assert r"Review this\n\n+a piped line" in json.dumps(model.requests[0].body)
    model.script(run_command("touch second", tmp_path), "Refused.")
    assert agyproxy("ask", "--resume", first["sessionId"], "Again")["denied"]
    assert not (tmp_path / "second").exists()


def test_status_and_models_call_no_model(agyproxy, model):
    status = agyproxy("ask", "--mode", "plan", "/status")["text"]
    assert ("**Mode:** plan" in status, "**Channel:** engine" in status) == (True, True)
    (default,) = (row for row in agyproxy("models") if row["default"])
    assert default["id"] in status
    assert model.requests == []
